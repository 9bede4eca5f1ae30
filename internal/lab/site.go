package lab

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/internal/atomicfile"
)

// Stack is the families that a site's nodes and pods have.
type Stack string

// The stacks.
const (
	IPv4      Stack = "ipv4"
	IPv6      Stack = "ipv6"
	DualStack Stack = "dual"
)

// Pick returns the stack's share of an IPv4 and an IPv6 prefix.
func (s Stack) Pick(v4, v6 string) []netip.Prefix {
	switch s {
	case IPv4:
		return Prefixes(v4)
	case IPv6:
		return Prefixes(v6)
	default:
		return Prefixes(v4, v6)
	}
}

// Site is two LANs and an outside host around a router that knows no pod range:
//
//	Near 192.168.1.0/24, fd00:1::/64 -- Router -- Far 192.168.2.0/24, fd00:2::/64
//	                                      |
//	                       Outside 203.0.113.2, 2001:db8::2
type Site struct {
	Near, Far       *LAN
	Router, Outside *Host
	// OutsideAddrs answer on EchoPort.
	OutsideAddrs []netip.Addr
	Nodes        []*Node
	Stack        Stack

	t T
}

// NewSite returns a site with no nodes.
func NewSite(t T, stack Stack) *Site {
	t.Helper()
	s := &Site{
		Near: NewLAN(t, "near"), Far: NewLAN(t, "far"), Router: NewHost(t, "router"), Outside: NewHost(t, "outside"),
		Stack: stack, t: t,
	}
	s.Router.Forward()
	s.Near.Plug(s.Router, "near", Prefixes("192.168.1.1/24", "fd00:1::1/64")...)
	s.Far.Plug(s.Router, "far", Prefixes("192.168.2.1/24", "fd00:2::1/64")...)
	Cable(s.Router, "wan", s.Outside, "eth0")
	for _, gateway := range Prefixes("203.0.113.1/24", "2001:db8::1/64") {
		s.Router.AddAddr("wan", gateway)
		s.Outside.AddAddr("eth0", netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
		s.Outside.Gateways(gateway.Addr())
	}
	for _, p := range stack.Pick("203.0.113.2/32", "2001:db8::2/128") {
		s.OutsideAddrs = append(s.OutsideAddrs, p.Addr())
	}
	s.Outside.Serve(EchoPort)
	return s
}

// AddNode plugs in the next node. "node1" has the addresses that end in 11 and
// the ranges 10.244.1.0/24 and fd00:10:244:1::/64, and so on.
func (s *Site) AddNode(lan *LAN) *Node {
	s.t.Helper()
	i, subnet := len(s.Nodes)+1, 1
	if lan == s.Far {
		subnet = 2
	}
	addrs := s.Stack.Pick(fmt.Sprintf("192.168.%d.%d/24", subnet, 10+i), fmt.Sprintf("fd00:%d::%d/64", subnet, 10+i))
	ranges := s.Stack.Pick(fmt.Sprintf("10.244.%d.0/24", i), fmt.Sprintf("fd00:10:244:%d::/64", i))
	n := NewNode(s.t, fmt.Sprint("node", i), lan, addrs, ranges)
	for _, addr := range addrs {
		n.Gateways(addr.Masked().Addr().Next())
	}
	s.Nodes = append(s.Nodes, n)
	return n
}

// NewThreeNodes returns a site whose third node is behind the router.
func NewThreeNodes(t T, stack Stack) *Site {
	t.Helper()
	s := NewSite(t, stack)
	for _, lan := range []*LAN{s.Near, s.Near, s.Far} {
		s.AddNode(lan)
	}
	return s
}

// ServiceRanges are a site's usual service ranges.
func (s *Site) ServiceRanges() []netip.Prefix {
	return s.Stack.Pick("10.96.0.0/12", "fd00:10:96::/108")
}

// WriteClusterFile describes nodes, oldest first, and service ranges for --cluster-file.
func WriteClusterFile(t T, path string, nodes []*Node, services []netip.Prefix) {
	t.Helper()
	flow := func(prefixes []netip.Prefix) []byte {
		data, _ := json.Marshal(append([]netip.Prefix{}, prefixes...))
		return data
	}
	var file []byte
	for i, n := range nodes {
		file = fmt.Appendf(file, "---\napiVersion: v1\nkind: Node\nmetadata: {name: %s, creationTimestamp: "+
			"%q}\nspec: {podCIDRs: %s}\nstatus:\n  addresses:\n",
			n.Name, time.Unix(int64(i), 0).UTC().Format(time.RFC3339), flow(n.Ranges))
		for _, addr := range n.Addrs {
			file = fmt.Appendf(file, "  - {type: InternalIP, address: %q}\n", addr)
		}
	}
	for i := range services {
		file = fmt.Appendf(file, "---\napiVersion: networking.k8s.io/v1\nkind: ServiceCIDR\nmetadata: {name: "+
			"services-%d}\nspec: {cidrs: %s}\n",
			i+1, flow(slices.Clip(services[i:i+1])))
	}
	_, err := atomicfile.Write(path, file, 0o644)
	Must(t, "writing the cluster file", err)
}
