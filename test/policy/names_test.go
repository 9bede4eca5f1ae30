package policy

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/policymodel"
	"github.com/podway/podway/test/testkit"
)

// serveDNS answers on port 53. A query is just a name, and every name has the addresses in its map.
func (s *scene) serveDNS(h *lab.Host, at netip.Addr, zone map[string][]netip.Addr) {
	address := netip.AddrPortFrom(at, 53).String()
	answer := func(name []byte) []byte { return policymodel.Answer(1, string(name), 5, zone[string(name)]...) }
	var udp net.PacketConn
	var tcp net.Listener
	lab.Must(s, "listening", h.Do(func() (err error) {
		udp, err = net.ListenPacket("udp", address)
		if err == nil {
			tcp, err = net.Listen("tcp", address)
		}
		return err
	}))
	s.Cleanup(func() { _, _ = udp.Close(), tcp.Close() })
	go func() {
		for query := make([]byte, 512); ; {
			n, from, err := udp.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(answer(query[:n]), from)
		}
	}()
	go func() {
		for query := make([]byte, 512); ; {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			n, _ := conn.Read(query)
			message := answer(query[:n])
			_, _ = conn.Write(binary.BigEndian.AppendUint16(nil, uint16(len(message))))
			_, _ = conn.Write(message)
			_ = conn.Close()
		}
	}()
}

// resolve returns once the pod has the answer.
func (s *scene) resolve(pod *lab.Pod, network string, server netip.Addr, name string) {
	s.Helper()
	conn, err := pod.DialContext(s.Context(), network, netip.AddrPortFrom(server, 53).String())
	lab.Must(s, "connecting to DNS", err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	_, err = conn.Write([]byte(name))
	lab.Must(s, "asking for "+name, err)
	_, err = io.ReadAtLeast(conn, make([]byte, 512), len(policymodel.Answer(1, name, 5)))
	lab.Must(s, "reading the answer for "+name, err)
}

func egressByName(s *scene) {
	n, clusterIP := s.Nodes[0], netip.MustParseAddr("10.96.0.10")
	dns, rogue := s.run(s.Nodes[2], "dns"), s.run(n, "rogue")
	outside, near, far := s.OutsideAddrs, s.Nodes[1].Addrs, s.Nodes[2].Addrs
	zone := map[string][]netip.Addr{
		"www.shop.test.": outside, "exact.test.": near, "cached.shop.test.": far, "other.test.": far,
	}
	s.serveDNS(dns.Host, dns.Addrs[0], zone)
	s.serveDNS(dns.Host, dns.Addrs[1], zone)
	s.serveDNS(rogue.Host, rogue.Addrs[0], zone)
	s.serveDNS(n.Host, n.Addrs[0], zone)
	s.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system},
  spec: {clusterIP: %s, ports: [{name: dns, port: 53, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv6, endpoints: [{addresses: ["%s"]}],
  metadata: {name: kube-dns, namespace: kube-system, labels: {kubernetes.io/service-name: kube-dns}},
  ports: [{name: dns-tcp, port: 53}]}`, clusterIP, dns.Addrs[1]))
	s.foreignRules(n, `
		chain services { type nat hook prerouting priority dstnat; ip daddr %s dnat to %s; };
		chain in { type filter hook prerouting priority raw; ip daddr %[3]s udp dport 53 notrack; };
		chain out { type filter hook output priority raw; udp sport 53 notrack; };`, clusterIP, dns.Addrs[0],
		n.Addrs[0])
	s.clusterPolicy("names", "Admin", 1, `egress: [
		{action: Accept, to: [{networks: [0.0.0.0/0, "::/0"]}],
			protocols: [{udp: {destinationPort: {number: 53}}}, {tcp: {destinationPort: {number: 53}}}]},
		{action: Accept, to: [{domainNames: ["*.shop.test", Exact.test.]}],
			protocols: [{udp: {destinationPort: {number: 9}}}]},
		{action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}]`)
	for _, h := range []*lab.Host{s.Outside, s.Nodes[1].Host, s.Nodes[2].Host} {
		newTap(s, h)
	}
	pod := s.run(n, "pod")
	tp, neighbour := newTap(s, pod.Host), newTap(s, rogue.Host)
	lab.Eventually(s, "the node knows cluster DNS", func() error {
		rules, err := n.Try(testkit.Path("nft"), "list table inet "+owned.PolicyDNSTable)
		if err == nil && !testkit.ContainsAll(rules, clusterIP.String(), dns.Addrs[1].String()) {
			err = fmt.Errorf("the table is %s", rules)
		}
		return err
	})
	// No probe is sent twice, so an address that opens late fails the test.
	expect := func(when string, open, closed []netip.Addr) {
		s.Helper()
		stream(s, tp.udp(open...)...)()
		flood(s, slices.Concat(tp.udp(closed...), tp.udpPort(10, open...), neighbour.udp(open...))...)()
		if s.Failed() {
			s.Fatal(when)
		}
	}
	s.resolve(pod, "udp", rogue.Addrs[0], "www.shop.test.")
	s.resolve(pod, "udp", n.Addrs[0], "cached.shop.test.")
	s.resolve(pod, "udp", clusterIP, "other.test.")
	expect("after other servers' answers, and one for another name", nil, slices.Concat(outside, near, far))
	s.resolve(pod, "udp", clusterIP, "www.shop.test.")
	expect("after an answer from the ClusterIP", outside, near)
	s.resolve(pod, "tcp", dns.Addrs[1], "exact.test.")
	known := slices.Concat(outside, near)
	expect("after an answer from an endpoint, over TCP", known, far)

	_ = n.Daemon.Stop(syscall.SIGKILL)
	s.resolve(pod, "udp", clusterIP, "cached.shop.test.")
	expect("while the daemon is down", known, far)
	s.StartDaemon(n, "--cluster-dns", n.Addrs[0].String())
	n.WaitReady()
	expect("with the next daemon", known, far)
	s.resolve(pod, "udp", n.Addrs[0], "cached.shop.test.")
	expect("after an answer from a cache on the node", far, nil)

	s.clusterPolicy("names", "Admin", 1, "egress: [{action: Deny, to: [{networks: [0.0.0.0/0]}]}]")
	lab.Eventually(s, "DNS is left alone", func() error {
		if rules, err := n.Try(testkit.Path("nft"), "list table inet "+owned.PolicyDNSTable); err == nil {
			return fmt.Errorf("the table is %s", rules)
		}
		return nil
	})
}
