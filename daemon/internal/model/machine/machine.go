// Package machine holds the facts about this machine as plain types: what
// package host reads and the plan consumes. It touches nothing.
package machine

import (
	"cmp"
	"net/netip"
	"slices"
)

// IPVSLink is where kube-proxy in IPVS mode puts the Services' addresses.
const IPVSLink = "kube-ipvs0"

// Facts describe the machine, less what Podway itself put there.
type Facts struct {
	Underlay Link
	// V4 and V6 are the node's addresses on the uplink; one may be zero.
	V4, V6 netip.Addr
	// TunnelSource is the address that tunnel packets leave from.
	TunnelSource netip.Addr
	// MTU is the largest packet that can leave for a peer.
	MTU int
	// Subnets are those of all links.
	Subnets []Subnet
	// Gateways are the next hops of the default routes.
	Gateways []Gateway
	// Routes are the uplink's other routes. They are read only for --mode direct.
	Routes []Route
	// Sources are the ways out on which masquerade would not pick the address that the node itself uses.
	Sources []Source
	// CapturingRules take packets for pods away before Podway's rules see them.
	CapturingRules []Rule
	// HasOtherRules says that another program has a routing rule.
	HasOtherRules bool
	DNS           []netip.Addr
}

// Link names a network interface.
type Link struct {
	Name  string
	Index int
}

// Subnet is a prefix that a link reaches without a router.
type Subnet struct {
	Prefix netip.Prefix
	Link   Link
}

// Gateway is a default route.
type Gateway struct {
	// Addr is zero on a point-to-point link.
	Addr netip.Addr
	Link int
	V6   bool
	// Source is the route's preferred source, if it has one.
	Source netip.Addr
}

// Route is a route on the uplink. Via is zero if it needs no gateway.
type Route struct {
	To  netip.Prefix
	Via netip.Addr
}

// Source is the address that the node uses through a link's default route.
type Source struct {
	Link string
	Addr netip.Addr
	// OnLink are the link's subnets, for which the default route does not count.
	OnLink []netip.Prefix
}

// Rule is another program's routing rule.
type Rule struct {
	Priority, Table int
	// From is zero for all sources.
	From netip.Prefix
	V6   bool
}

// Addr returns the node's uplink address of a family.
func (f *Facts) Addr(v6 bool) netip.Addr {
	if v6 {
		return f.V6
	}
	return f.V4
}

// OnLink reports whether the uplink reaches an address without a router.
func (f *Facts) OnLink(a netip.Addr) bool {
	return slices.ContainsFunc(f.Subnets, func(s Subnet) bool { return s.Link == f.Underlay && s.Prefix.Contains(a) })
}

// InSubnet reports whether any link reaches an address without a router.
func (f *Facts) InSubnet(a netip.Addr) bool {
	return slices.ContainsFunc(f.Subnets, func(s Subnet) bool { return s.Prefix.Contains(a) })
}

// NextHop returns the gateway through which the uplink reaches an address, or the address itself if it needs none.
func (f *Facts) NextHop(a netip.Addr) (via netip.Addr, found bool) {
	gateway, found := f.Gateway(a.Is6())
	via, bits := gateway.Addr, 0
	for _, r := range f.Routes {
		if r.To.Contains(a) && r.To.Bits() > bits {
			via, bits, found = cmp.Or(r.Via, a), r.To.Bits(), true
		}
	}
	return via, found
}

// Gateway returns the uplink's default route of a family.
func (f *Facts) Gateway(v6 bool) (Gateway, bool) {
	for _, g := range f.Gateways {
		if g.V6 == v6 && g.Link == f.Underlay.Index {
			return g, true
		}
	}
	return Gateway{}, false
}

// ReversePath is how the machine filtered sources before Podway loosened that.
type ReversePath struct {
	Strict bool
	// ByMark says that the check takes a packet's mark into account.
	ByMark bool
}
