package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// foreignRules adds a table of another program's, until the test ends.
func (s *scene) foreignRules(n *lab.Node, chains string, args ...any) {
	nft(n, fmt.Sprintf("table ip %s { %s }", s.namespace, fmt.Sprintf(chains, args...)))
	s.Cleanup(func() { nft(n, "delete table ip "+s.namespace) })
}

func ownNodeIsKnownByWhereAPacketStarts(s *scene) {
	const cache, mesh = "169.254.20.10", "169.254.7.127"
	n := s.Nodes[0]
	s.policy("dns-only", denyAll+", egress: [{to: [{ipBlock: {cidr: %s/32}}]}]", cache)
	pod := s.run(n, "pod")
	podTap := newTap(s, pod.Host)
	newTap(s, n.Host)
	converge(s, "the pod is isolated", nil, podTap.udp(n.Addrs...))

	n.Run(testkit.Path("ip"), "addr", "add", cache+"/32", "dev", "lo")
	defer n.Run(testkit.Path("ip"), "addr", "del", cache+"/32", "dev", "lo")
	s.foreignRules(n, `
		chain in { type filter hook prerouting priority raw; ip daddr %[1]s notrack; };
		chain out { type filter hook output priority raw; ip saddr %[1]s notrack; };
		chain probes { type nat hook postrouting priority srcnat; ip daddr %[2]s tcp dport %[3]d snat to %[4]s; };`,
		cache, pod.Addrs[0], lab.EchoPort, mesh)

	_, err := pod.Reach(lab.TCP, echo(netip.MustParseAddr(cache)), lab.Patience)
	lab.Must(s, "asking a node-local cache whose answers are untracked", err)
	seen, err := n.Reach(lab.TCP, echo(pod.Addrs[0]), lab.Patience)
	if err != nil || seen.String() != mesh {
		s.Errorf("a probe whose source is rewritten: the pod saw %s, error %v", seen, err)
	}
}

func ipBlockMatchesANodeOnEitherPath(s *scene) {
	pod := s.run(s.Nodes[0], "pod")
	newTap(s, pod.Host)
	direct, tunnelled := s.Nodes[1], s.Nodes[2]
	for i, addr := range pod.Addrs {
		seen, err := tunnelled.Reach(lab.TCP, echo(addr), lab.Patience)
		if want := owned.NodeAddr(tunnelled.Ranges[i]); err != nil || seen != want {
			s.Fatalf("the set-up needs a tunnelled node to send from %s: got %s, %v", want, seen, err)
		}
	}
	probes := map[*lab.Node][]probe{}
	for _, n := range []*lab.Node{direct, tunnelled} {
		probes[n] = newTap(s, n.Host).udp(pod.Addrs...)
	}
	for named, other := range map[*lab.Node]*lab.Node{direct: tunnelled, tunnelled: direct} {
		v4, v6 := named.Addrs[0], named.Addrs[1]
		s.policy("block", `podSelector: {}, ingress: [{from: [{ipBlock: {cidr: %s/32}}, {ipBlock: {cidr: "%s/128"}}]}]`,
			v4, v6)
		converge(s, "a block admits "+named.Name, probes[named], probes[other])
		s.policy("block", `podSelector: {}, ingress: [{from: [
			{ipBlock: {cidr: 0.0.0.0/0, except: [%s/32]}}, {ipBlock: {cidr: "::/0", except: ["%s/128"]}}]}]`, v4, v6)
		converge(s, "an exception shuts out "+named.Name, probes[other], probes[named])
	}
}

const conversePort = 4000

// converse exchanges datagrams from a fixed port, so that every call is the same flow.
func converse(pod *lab.Pod, to netip.Addr, rounds int, timeout time.Duration) error {
	return converseWith(pod, echo(to), rounds, timeout)
}

func converseWith(pod *lab.Pod, to netip.AddrPort, rounds int, timeout time.Duration) error {
	return pod.Do(func() error {
		local, remote := &net.UDPAddr{Port: conversePort}, net.UDPAddrFromAddrPort(to)
		conn, err := net.DialUDP("udp", local, remote)
		// A program that another test is starting holds the last call's socket until its exec.
		for began := time.Now(); errors.Is(err, syscall.EADDRINUSE) && time.Since(began) < lab.Patience; {
			time.Sleep(time.Millisecond)
			conn, err = net.DialUDP("udp", local, remote)
		}
		if err != nil {
			return err
		}
		defer conn.Close()
		for i := 0; i < rounds && err == nil; i++ {
			_ = conn.SetDeadline(time.Now().Add(timeout))
			if _, err = conn.Write([]byte(lab.Payload)); err == nil {
				_, err = conn.Read(make([]byte, 128))
			}
		}
		return err
	})
}

func reusedAddressInheritsNothing(s *scene) {
	const brief = 200 * time.Millisecond
	n := s.Nodes[0]
	s.policy("servers", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {app: trusted}}}]}]")
	near, far := s.run(n, "near"), s.run(s.Nodes[2], "far")
	servers := slices.Concat(near.Addrs, far.Addrs)
	newTap(s, near.Host)
	newTap(s, far.Host)
	trusted := s.run(n, "trusted")
	converge(s, "the policy holds", newTap(s, trusted.Host).udp(servers...), newTap(s, s.Nodes[1].Host).udp(servers...))
	// Conntrack calls a UDP flow assured, and so fit for the fast path, after two seconds.
	for _, pause := range []time.Duration{2100 * time.Millisecond, 0} {
		for _, addr := range servers {
			lab.Must(s, "the trusted pod's flow", converse(trusted, addr, 5, lab.Patience))
		}
		time.Sleep(pause)
	}
	var flows []*netlink.ConntrackFlow
	lab.Must(s, "listing flows", n.Do(func() (err error) {
		flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, netlink.FAMILY_V4)
		return err
	}))
	if granted := slices.ContainsFunc(flows, func(f *netlink.ConntrackFlow) bool {
		return f.Forward.SrcPort == conversePort && f.Forward.SrcIP.Equal(trusted.Addrs[0].AsSlice()) &&
			f.Mark&owned.ConnMarkGrant != 0
	}); granted != s.fastPath {
		s.Errorf("the flow was handed to the fast path: %t, want %t", granted, s.fastPath)
	}

	// The API still shows the old pod, and its address, when the heir starts.
	lab.Must(s, "deleting the trusted pod", trusted.Del())
	heir := s.schedule(n, "heir")
	request(heir, trusted.Addrs)
	lab.Must(s, "adding the heir", heir.Add())
	for _, addr := range near.Addrs {
		if converse(heir, addr, 1, brief) == nil {
			s.Errorf("the heir carries on the flow to %s on its own node", addr)
		}
	}
	s.API.Delete(podsOf(s.namespace) + "/" + trusted.Name)
	for _, addr := range far.Addrs {
		lab.Eventually(s, "the other node ends the flow", func() error {
			if converse(heir, addr, 1, brief) == nil {
				return errors.New("the heir carries it on")
			}
			return nil
		})
	}
	s.API.Patch(podsOf(s.namespace)+"/"+heir.Name, `{"metadata": {"labels": {"app": "trusted"}}}`)
	s.publish(s.namespace, heir.Name, heir.Addrs)
	for _, addr := range servers {
		lab.Eventually(s, "the heir passes in its own right", func() error { return converse(heir, addr, 1, brief) })
	}
}

// The Service is the rules that kube-proxy would write for it.
func policySeesTheBackendOfServicesAndHostPorts(s *scene) {
	n := s.Nodes[0]
	service := netip.MustParseAddr("10.96.0.50")
	s.policy("deny", denyAll)
	s.policy("clients", `podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [backend]}]},
		egress: [{to: [{podSelector: {matchLabels: {app: backend}}}], ports: [{protocol: UDP, port: 9}]}]`)
	s.policy("backend", `podSelector: {matchLabels: {app: backend}}, ingress: [{ports: [{protocol: UDP, port: 9}],
		from: [{podSelector: {matchLabels: {app: friend}}}, {ipBlock: {cidr: %s/32}}]}]`, s.OutsideAddrs[0])
	backend := s.schedule(n, "backend")
	backend.Runtime.CapabilityArgs = map[string]any{
		"portMappings": []map[string]any{{"hostPort": 5353, "containerPort": 9, "protocol": "udp"}},
	}
	s.start(backend)
	defer func() { lab.Must(s, "deleting the backend", backend.Del()) }()
	s.foreignRules(n, `
		chain services { type nat hook prerouting priority dstnat; ip daddr %s udp dport 53 dnat to %[2]s:9; };
		chain hairpin { type nat hook postrouting priority srcnat; ip saddr %[2]s ip daddr %[2]s masquerade; };`,
		service, backend.Addrs[0])

	both := func(h *lab.Host) []probe {
		tp := newTap(s, h)
		return append(tp.udpPort(53, service), tp.udpPort(5353, n.Addrs[0])...)
	}
	hostPort := func(h *lab.Host) []probe { return newTap(s, h).udpPort(5353, n.Addrs[0]) }
	converge(s, "policy judges the real client and backend",
		slices.Concat(both(s.run(n, "friend").Host), both(backend.Host), hostPort(s.Outside)),
		slices.Concat(both(s.run(n, "stranger").Host), hostPort(s.Router)))
}

func establishedConnectionsOutliveAChange(s *scene) {
	client, server := s.run(s.Nodes[0], "client"), s.run(s.Nodes[2], "server")
	var sessions []*lab.Session
	for _, addr := range server.Addrs {
		session, err := client.Dial(lab.TCP, echo(addr), lab.Patience)
		lab.Must(s, "connecting", err)
		defer session.Close()
		sessions = append(sessions, session)
	}
	s.policy("deny", denyAll)
	newTap(s, s.Nodes[1].Host)
	for _, pod := range []*lab.Pod{client, server} {
		converge(s, pod.Name+" is isolated", nil, newTap(s, pod.Host).udp(s.Nodes[1].Addrs...))
	}
	for _, session := range sessions {
		lab.Must(s, "using the old connection", session.Exchange(lab.Patience))
	}
}
