// Package machine holds the facts about this machine as plain types: what
// package host reads and the plan consumes. It touches nothing.
package machine

import (
	"net/netip"
	"slices"
)

// Facts describe the machine, less what Podway itself put there.
type Facts struct {
	Underlay Link
	// V4 and V6 are the node's addresses on the underlay; one may be zero.
	V4, V6 netip.Addr
	// TunnelSource is the address that tunnel packets leave from.
	TunnelSource netip.Addr
	// MTU is the largest packet that can leave for a peer.
	MTU int
	// Subnets are those of all links.
	Subnets []Subnet
	// Gateways are the next hops of the default routes.
	Gateways []Gateway
	DNS      []netip.Addr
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
}

// Addr returns the node's underlay address of a family.
func (f *Facts) Addr(v6 bool) netip.Addr {
	if v6 {
		return f.V6
	}
	return f.V4
}

// OnLink reports whether the underlay reaches an address without a router.
func (f *Facts) OnLink(a netip.Addr) bool {
	return slices.ContainsFunc(f.Subnets, func(s Subnet) bool { return s.Link == f.Underlay && s.Prefix.Contains(a) })
}

// Gateway returns the underlay's default route of a family.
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
