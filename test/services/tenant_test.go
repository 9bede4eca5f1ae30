package services

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

// claim makes a Service that asks for one address and port, and returns once the first two nodes have refused it.
func (s *scene) claim(to netip.AddrPort, reason string) {
	s.Helper()
	v := s.newService("", s.pods[1][1])
	s.Cleanup(func() { s.api.Delete(servicesPath + v.name) }) // kube-proxy, which comes later, would obey it
	s.api.Patch(servicesPath+v.name, fmt.Sprintf(`{"spec": {"externalIPs": ["%s"],
  "ports": [{"name": "tcp", "port": %d}, {"name": "udp", "protocol": "UDP", "port": %[2]d}]}}`, to.Addr(), to.Port()))
	s.expectEvent(v.name, "ServiceAddressRefused", to.Addr().String(), reason)
	for _, pods := range s.pods[:2] {
		s.expect(pods[0].Host, at(v.clusterIPs, to.Port()), "b2")
	}
	for _, n := range s.Nodes[:2] { // the Event may be another node's
		lab.Eventually(s, n.Name+" refuses it", func() error {
			if out := s.podwayctl(n, "services", v.name); !strings.Contains(out, "not served") {
				return fmt.Errorf("podwayctl says: %s", out)
			}
			return nil
		})
	}
}

func externalIPsCannotTakeWhatTheClusterReliesOn(s *scene) {
	client, victim := s.pods[0][0].Host, s.newService("type: NodePort", s.pods[2][0])

	pod := at(s.pods[2][0].addrs, targetPort)
	s.claim(pod[1], "pod range")
	s.expect(client, pod, "a3")

	nodePort := at(s.Nodes[1].Addrs, victim.nodePort)
	s.claim(nodePort[0], "NodePort of the Service default/"+victim.name)
	for _, from := range []*lab.Host{client, s.Nodes[0].Host, s.visitors[0].Host} {
		s.expect(from, nodePort, "a3")
	}

	apiServer := netip.MustParseAddrPort(strings.TrimPrefix(s.api.URL, "https://"))
	s.claim(apiServer, "API server")
	// The API server does not speak the backends' protocol, so any answer is from a backend.
	if a := probe(s.Nodes[0].Host, lab.TCP, apiServer, silence/4); a.who != dropped {
		s.Errorf("%s answers in place of the API server", a.who)
	}
}

func handWrittenSliceCannotLeadToTheTunnel(s *scene) {
	const tunnelPort = 4789
	v := s.newService("type: NodePort")
	s.setSlice(v, "main", tunnelPort, member{backend: backend{addrs: s.Nodes[2].Addrs}})
	s.expectEvent(v.name, "ServiceEndpointIgnored", s.Nodes[2].Addrs[0].String(), "tunnel")
	s.expect(s.visitors[0].Host, at(s.Nodes[0].Addrs, v.nodePort), refused)
}

// addTenantService makes a Service in another namespace, on port 80 and with no externalIP yet. It returns its path.
func (s *scene) addTenantService(namespace string, b backend) (path string) {
	s.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, namespace: %[1]s},
  spec: {ports: [{name: tcp, port: 80}, {name: udp, protocol: UDP, port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: ["%s"]}],
  metadata: {name: %[1]s, namespace: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
  ports: [{name: tcp, port: %[3]d}, {name: udp, protocol: UDP, port: %[3]d}]}`, namespace, b.addrs[0], targetPort))
	path = fmt.Sprintf("/api/v1/namespaces/%s/services/%[1]s", namespace)
	s.Cleanup(func() { s.api.Delete(path) })
	return path
}

func editOfAnOlderServiceTakesNoOtherNamespacesExternalIP(s *scene) {
	older := s.addTenantService("a-tenant", s.pods[1][1]) // which is also first by name
	n, victim := s.Nodes[0], s.newService("externalIPs: $EXTERNAL", s.pods[2][0])
	client, target := s.pods[0][0].Host, victim.outside()[:1]
	s.expect(client, target, "a3")
	s.api.Patch(older, fmt.Sprintf(`{"spec": {"externalIPs": ["%s"]}}`, victim.external[0]))
	s.expectEvent("a-tenant", "ServiceAddressTaken", victim.external[0].String(), victim.name)
	s.expect(client, target, "a3")

	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.Run("nft", "delete table inet "+owned.ServicesTable) // as a reboot does
	s.restart(n, proxyFlag)
	s.expect(client, target, "a3")

	s.api.Delete(servicesPath + victim.name)
	s.expect(client, target, "b2")
}

func externalIPCannotTakeAnotherNamespacesHostPort(s *scene) {
	const port = 8421
	n, client := s.Nodes[1], s.pods[0][0].Host
	s.api.Create("/api/v1/namespaces", "metadata: {name: ingress}")
	s.api.Create("/api/v1/namespaces/ingress/pods", fmt.Sprintf(`{metadata: {name: edge}, spec: {nodeName: %s,
  containers: [{name: main, image: none, ports: [{hostPort: %d, containerPort: %d}]}]}}`, n.Name, port, targetPort))
	edge := n.NewPod("ingress/edge")
	edge.Runtime.CapabilityArgs = map[string]any{
		"portMappings": []map[string]any{{"hostPort": port, "containerPort": targetPort, "protocol": "tcp"}},
	}
	lab.Must(s, "adding the pod", edge.Add())
	newBackend(s, edge.Host, edge.Addrs, n.Name)

	hostPort := netip.AddrPortFrom(n.Addrs[0], port)
	s.claim(hostPort, "hostPort of a pod in the namespace ingress")
	for _, from := range []*lab.Host{client, s.visitors[1].Host} {
		lab.Eventually(s, from.Name+" reaches the hostPort", func() error {
			if a := probe(from, lab.TCP, hostPort, silence); a.who != edge.Name {
				return fmt.Errorf("it gets %q", a.who)
			}
			return nil
		})
	}

	s.api.Delete("/api/v1/namespaces/ingress/pods/edge")
	s.expect(client, []netip.AddrPort{hostPort}, "b2")
}
