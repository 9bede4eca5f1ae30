package services

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

const localBalancer = "type: LoadBalancer, externalTrafficPolicy: Local"

func servicesOfOthersAreLeftAlone(s *scene) {
	n, client := s.Nodes[0], s.pods[0][0]
	s.api.Create(servicesPath, "{metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 80}]}}")
	s.api.Create(servicesPath, "{metadata: {name: alias}, spec: {type: ExternalName, externalName: db.example}}")
	v := s.newService("", s.pods[1][0])
	s.expect(client.Host, v.inside(), "a2")
	if listed := s.podwayctl(n, "services"); strings.Contains(listed, "headless") || strings.Contains(listed, "alias") {
		s.Errorf("Services with no ClusterIP are served:\n%s", listed)
	}
	n.Run("nft", fmt.Sprintf(`table inet other { chain c { type nat hook prerouting priority dstnat
		ip daddr %s th dport 80 meta l4proto { tcp, udp } dnat ip to %s:8080; }; }`, v.clusterIPs[0],
		s.pods[1][1].addrs[0]))
	defer n.Run("nft", "delete table inet other")
	for _, label := range []string{"service.kubernetes.io/service-proxy-name", "service.kubernetes.io/headless"} {
		s.api.Patch(servicesPath+v.name, fmt.Sprintf(`{"metadata": {"labels": {%q: ""}}}`, label))
		s.expect(client.Host, v.inside()[:1], "b2")
		s.api.Patch(servicesPath+v.name, `{"metadata": {"labels": null}}`)
		s.expect(client.Host, v.inside()[:1], "a2")
	}
}

func portsAreMatchedByNameAndUnsetReadyCounts(s *scene) {
	v := s.newService("", s.pods[1][0])
	s.setSlice(v, "newer", otherPort, member{s.pods[2][0], ""}, member{s.pods[2][1], notReady})
	s.expect(s.pods[0][0].Host, v.inside(), "a2", "a3+")
}

func eachEndpointGetsOneShare(s *scene) {
	client, v := s.pods[0][0].Host, s.newService("", s.pods[0][1])
	s.expect(client, v.inside(), "b1")
	s.setSlice(v, "second", targetPort, member{s.pods[0][1], ""}, member{s.pods[1][0], ""}, member{s.pods[2][0], ""})
	s.expect(client, v.inside(), "b1", "a2", "a3")
	shares := map[string]int{}
	for range 900 {
		shares[probe(client, lab.TCP, v.inside()[0], lab.Patience).who]++
	}
	for _, name := range []string{"b1", "a2", "a3"} {
		if shares[name] < 300-80 || shares[name] > 300+80 { // 5.6 standard deviations
			s.Errorf("the shares of 900 connections are %v", shares)
		}
	}
}

func endpointsMayBeOutsideOrOnTheHostNetwork(s *scene) {
	host := newBackend(s, s.Nodes[1].Host, s.Nodes[1].Addrs, "node2")
	v := s.newService("", host, s.visitors[2])
	for _, from := range []*lab.Host{s.pods[0][0].Host, s.pods[1][0].Host, s.Nodes[0].Host, s.Nodes[1].Host} {
		s.expect(from, v.inside(), "node2", "visitor3")
		client := from.HTTP()
		client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
		if status, body := get(client, "https://10.96.0.1/livez"); status != http.StatusOK {
			s.Errorf("the kubernetes Service answers %s with %d %s", from.Name, status, body)
		}
	}
}

func terminatingEndpointsServeWhileNoneIsReady(s *scene) {
	client, v := s.pods[0][0].Host, s.newService("")
	s.setSlice(v, "main", targetPort, member{s.pods[1][0], draining}, member{s.pods[1][1], ""})
	s.expect(client, v.inside(), "b2")
	s.setSlice(v, "main", targetPort, member{s.pods[1][0], draining}, member{s.pods[1][1], notReady})
	s.expect(client, v.inside(), "a2")
}

func noEndpointIsRefusedAtOnce(s *scene) {
	v := s.newService("type: LoadBalancer")
	for _, from := range []*lab.Host{s.pods[0][0].Host, s.Nodes[0].Host, s.visitors[0].Host} {
		s.expect(from, v.inside(), refused)
		s.expect(from, v.outside(), refused)
		s.expect(from, at(s.Nodes[0].Addrs, v.nodePort), refused)
	}
}

func localWithEndpointsOnlyElsewhereIsDropped(s *scene) {
	v := s.newService(localBalancer+", internalTrafficPolicy: Local", s.pods[1][0])
	s.expect(s.visitors[1].Host, v.outside(), "a2")
	s.expect(s.pods[1][1].Host, v.inside(), "a2")
	s.expect(s.pods[0][0].Host, v.outside(), "a2") // so node1 knows the endpoint
	s.expect(s.visitors[0].Host, v.outside()[:1], dropped)
	s.expect(s.visitors[0].Host, at(s.Nodes[0].Addrs[1:], v.nodePort), dropped)
	s.expect(s.pods[0][0].Host, v.inside()[:1], dropped)
}

func podsAndTheNodeUseAnyEndpointOfALocalLoadBalancer(s *scene) {
	v := s.newService(localBalancer, s.pods[0][1], s.pods[2][0])
	s.expect(s.visitors[0].Host, v.outside(), "b1")
	s.expect(s.pods[0][0].Host, v.outside(), "b1", "a3")
	s.expect(s.Nodes[0].Host, v.outside(), "b1", "a3")
}

func unusedPortsAndAddressesNeverLeave(s *scene) {
	v := s.newService("", s.pods[1][0])
	s.expect(s.pods[0][0].Host, v.inside(), "a2")
	unused := []netip.Addr{netip.MustParseAddr("10.96.0.77"), netip.MustParseAddr("fd00:10:96::77")}
	s.Router.Run("nft", fmt.Sprintf(`table inet leaks { chain c { type filter hook prerouting priority 0
		ip daddr { %s, %s } counter; ip6 daddr { %s, %s } counter; }; }`,
		unused[0], v.clusterIPs[0], unused[1], v.clusterIPs[1]))
	for _, from := range []*lab.Host{s.pods[0][0].Host, s.Nodes[0].Host} {
		s.expect(from, at(v.clusterIPs, 81), refused)
		for _, to := range at(unused, 80) {
			probe(from, lab.UDP, to, silence/4)
		}
	}
	if counted := s.Router.Run("nft", "list table inet leaks"); strings.Count(counted, "packets 0 ") != 2 {
		s.Errorf("packets reached the router:\n%s", counted)
	}
}

func sourceIsKeptWhereKubeProxyKeepsIt(s *scene) {
	server, visitor := s.pods[2][0], s.visitors[2]
	cluster, local := s.newService("type: LoadBalancer", server), s.newService(localBalancer, server)
	s.expectSource(s.pods[0][0], cluster.inside(), "a3", true)
	s.expectSource(s.pods[2][1], cluster.inside(), "a3", true)
	s.expectSource(server, cluster.inside(), "a3", false)
	s.expectSource(server, local.outside(), "a3", false)
	s.expectSource(visitor, local.outside(), "a3", true)
	s.expectSource(visitor, at(s.Nodes[2].Addrs, local.nodePort), "a3", true)
	s.expectSource(visitor, cluster.outside(), "a3", false)
	s.expectSource(s.visitors[0], at(s.Nodes[0].Addrs, cluster.nodePort), "a3", false)
	s.expectSource(s.visitors[0], cluster.inside(), "a3", false)
}

func podKeepsItsAddressAtEveryWayIn(s *scene) {
	client, server := s.pods[0][0], s.pods[2][0]
	waysIn := func(v *service) []netip.AddrPort {
		all := v.outside()
		for _, n := range s.Nodes {
			all = append(all, at(n.Addrs, v.nodePort)...)
			all = append(all, netip.AddrPortFrom(owned.NodeAddr(n.Ranges[0]), v.nodePort))
		}
		return all
	}
	for _, spec := range []string{"type: LoadBalancer", localBalancer, "type: NodePort, externalIPs: $EXTERNAL"} {
		v := s.newService(spec, server)
		s.expectSource(client, waysIn(v), "a3", true)
		s.expectSource(server, waysIn(v), "a3", false)
	}
	toOutside := s.newService("type: LoadBalancer", s.visitors[2])
	for _, to := range waysIn(toOutside) {
		if seen := s.firstBackend(client.Host, to).seen; !slices.Contains(s.Nodes[0].Addrs, seen) {
			s.Errorf("through %s, an endpoint outside sees %s and not the pod's node", to, seen)
		}
	}
}

func sourceRangesGuardTheLoadBalancerAddressAlone(s *scene) {
	v := s.newService(`type: LoadBalancer, loadBalancerSourceRanges: [" 192.168.1.101/32 ", "192.168.1.100/31"]`,
		s.pods[2][0])
	s.expect(s.visitors[0].Host, v.outside(), "a3")
	s.expect(s.visitors[1].Host, v.outside()[1:], "a3") // no range is of this family
	s.expect(s.visitors[1].Host, at(s.Nodes[1].Addrs, v.nodePort), "a3")
	s.expect(s.visitors[1].Host, v.outside()[:1], dropped)
	s.api.Patch(servicesPath+v.name, `{"spec": {"loadBalancerSourceRanges": ["0.0.0.0/0", "fd00:1::101/128"]}}`)
	s.expect(s.visitors[1].Host, v.outside()[:1], "a3")
	s.expect(s.visitors[1].Host, v.outside()[1:], dropped)
}

func proxyModeAddressIsNotCaptured(s *scene) {
	client, v := s.pods[0][0].Host, s.newService("type: LoadBalancer", s.pods[1][0])
	s.expect(client, v.outside(), "a2")
	s.Router.AddAddr("lo", netip.PrefixFrom(v.external[0], 32))
	s.Router.Serve(80)
	s.setIngress(v, "Proxy")
	lab.Eventually(s, "the balancer itself answers", func() error {
		_, err := client.Reach(lab.TCP, v.outside()[0], silence)
		return err
	})
}

func externalIPOfANodeCapturesOnlyItsPorts(s *scene) {
	n, visitor := s.Nodes[2], s.visitors[0]
	s.newService("externalIPs: "+list(n.Addrs), s.pods[1][0])
	s.expect(visitor.Host, at(n.Addrs, 80), "a2")
	s.expect(n.Host, at(n.Addrs, 80), "a2")
	for _, addr := range n.Addrs {
		lab.Must(s, "reaching the node's own port", visitor.ReachUntranslated(addr, lab.Patience))
	}
}

func theSameServiceWinsAnAddressOnEveryNode(s *scene) {
	older := s.newService("externalIPs: $EXTERNAL", s.pods[0][0])
	newer := s.newService("externalIPs: "+list(append(older.external, older.clusterIPs...)), s.pods[1][0])
	for _, visitor := range s.visitors {
		s.expect(visitor.Host, newer.inside(), "a2")
		s.expect(visitor.Host, append(older.outside(), older.inside()...), "a1")
	}
	s.expectEvent(newer.name, "ServiceAddressTaken", "default/"+older.name, older.external[0].String())
	s.api.Delete(servicesPath + older.name)
	s.expect(s.visitors[2].Host, older.outside(), "a2")
}

func hintsKeepConnectionsNear(s *scene) {
	v := s.newService("")
	s.setSlice(v, "main", targetPort,
		member{s.pods[0][1], "hints: {forZones: [{name: zone0}], forNodes: [{name: node1}]}"},
		member{s.pods[1][1], "hints: {forZones: [{name: zone0}], forNodes: [{name: node9}]}"},
		member{s.pods[2][1], "hints: {forZones: [{name: zone1}], forNodes: [{name: node9}]}"})
	s.expect(s.pods[0][0].Host, v.inside(), "b1")
	s.expect(s.pods[1][0].Host, v.inside(), "b1", "b2")
	s.expect(s.pods[2][0].Host, v.inside(), "b3")
}

func nodePortsAreOnEveryAddressButLoopback(s *scene) {
	n, v := s.Nodes[0], s.newService("type: NodePort", s.pods[1][0])
	second := []netip.Addr{netip.MustParseAddr("192.168.1.51"), netip.MustParseAddr("fd00:1::51")}
	n.AddAddr("eth0", netip.PrefixFrom(second[0], 24))
	n.AddAddr("eth0", netip.PrefixFrom(second[1], 64))
	s.expect(s.visitors[0].Host, at(append(second, n.Addrs...), v.nodePort), "a2")
	s.expect(n.Host, at([]netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}, v.nodePort), refused)
	s.restart(n, proxyFlag, "--node-port-cidr=192.168.1.48/28")
	s.expect(s.visitors[0].Host, at(second[:1], v.nodePort), "a2")
	s.expect(s.visitors[0].Host, at(n.Addrs, v.nodePort), refused)
	n.Sh("ip addr del 192.168.1.51/24 dev eth0; ip addr del fd00:1::51/64 dev eth0")
	s.restart(n, proxyFlag)
}

func policyHoldsThroughEveryKindOfService(s *scene) {
	n := s.Nodes[0]
	s.api.Create("/api/v1/namespaces", "metadata: {name: guarded}")
	s.api.Create("/api/v1/namespaces/guarded/pods",
		"{metadata: {name: db}, spec: {nodeName: node1, containers: [{name: main, image: none}]}}")
	pod := n.AddPod("guarded/db")
	s.api.Patch("/api/v1/namespaces/guarded/pods/db/status",
		fmt.Sprintf(`{"status": {"podIP": "%s", "podIPs": [{"ip": "%[1]s"}, {"ip": "%s"}]}}`,
			pod.Addrs[0],
			pod.Addrs[1]))
	db := newBackend(s, pod.Host, pod.Addrs, n.Name)
	var targets []netip.AddrPort
	for _, spec := range []string{"type: LoadBalancer", localBalancer} {
		v := s.newService(spec, db)
		targets = append(targets, v.inside()[0], v.outside()[1], at(n.Addrs, v.nodePort)[0])
	}
	friend, strangers := s.pods[0][0], []*lab.Host{s.pods[0][1].Host, s.visitors[0].Host}
	for _, from := range strangers {
		s.expect(from, targets, "db")
	}
	s.api.Create("/apis/networking.k8s.io/v1/namespaces/guarded/networkpolicies", fmt.Sprintf(
		`{metadata: {name: friend}, spec: {podSelector: {},
  ingress: [{ports: [{port: 8080}, {protocol: UDP, port: 8080}],
  from: [{ipBlock: {cidr: "%s/32"}}, {ipBlock: {cidr: "%s/128"}}]}]}}`, friend.addrs[0], friend.addrs[1]))
	defer s.api.Delete("/apis/networking.k8s.io/v1/namespaces/guarded/networkpolicies/friend")
	s.expect(strangers[0], targets[:1], dropped)
	s.expect(friend.Host, targets, "db")
	for _, from := range strangers {
		for _, to := range targets {
			if a := probe(from, lab.TCP, to, silence/5); a.who != dropped {
				s.Errorf("%s reaches %s at %s", from.Name, a.who, to)
			}
		}
	}
}
