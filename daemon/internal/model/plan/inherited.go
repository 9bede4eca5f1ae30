package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Another network's allocator may have issued addresses without regard to podCIDRs: see cluster.Inherited. Such an
// address is routed to its node until that node gives it up, and no other node uses it meanwhile.

// Inheritance is what inherited addresses mean for this node. It is empty in most clusters.
type Inheritance struct {
	// Inherited are the ranges that lead to this node beside those that it serves.
	Inherited []netip.Prefix
	// InheritedAddrs are the addresses in them that are the node's own.
	InheritedAddrs []netip.Addr
	// Usable lists, for each served range that cannot be used as a whole, the parts that may go to new pods.
	Usable map[netip.Prefix][]ipam.Range

	// lent has the address that stands in for the second address of a range. See cluster.Announcement.Lent.
	lent map[netip.Prefix]netip.Addr
}

// planInheritance follows the served ranges and the announcement.
func (in *Input) planInheritance(l *Local) {
	inherited := in.inheritedAround(l.Serves)
	shares := in.Foreign != nil && in.Foreign.SharesAddresses
	if len(inherited.Ranges()) == 0 && in.Self.Inherited == nil && !shares {
		return
	}
	l.lent, l.Usable = map[netip.Prefix]netip.Addr{}, map[netip.Prefix][]ipam.Range{}
	for _, r := range l.Serves {
		gateway := owned.NodeAddr(r)
		if inherited.Contains(owned.ProbeAddr(r)) || inherited.Contains(gateway) {
			gateway = in.Self.InheritedAddr(r.Addr().Is6())
			l.lent[r], l.Announcement.Lent = gateway, append(l.Announcement.Lent, r)
		}
		if shares || inherited.OverlapsPrefix(r) {
			l.Usable[r] = in.usable(r, gateway, inherited, shares)
		}
	}
	for _, r := range in.Self.InheritedRanges() {
		if in.inherits(in.Self, r) && (shares || in.InUse[r] || l.standsIn(r)) {
			l.Inherited = append(l.Inherited, r)
		}
	}
	if in.Self.Inherited != nil {
		l.InheritedAddrs = slices.DeleteFunc(slices.Clone(in.Self.Inherited.Own), func(a netip.Addr) bool {
			return !Within(ips.Single(a), l.Inherited)
		})
		l.Announcement.Vacated = slices.DeleteFunc(slices.Clone(in.Self.Inherited.Ranges), func(r netip.Prefix) bool {
			return slices.Contains(l.Inherited, r)
		})
	}
	for _, r := range l.PodCIDRs(l.Serves) {
		if parts, limited := l.Usable[r]; limited && len(parts) == 0 && l.Refusal == "" {
			l.Refusal = fmt.Sprintf("the previous pod network has left no address of %s to this node; if this lasts, "+
				"see that \"podwayd controller --take-over\" runs, and delete the pods in that range", r)
		}
	}
}

// inheritedAround returns the addresses of all inherited ranges that overlap some of this node's.
func (in *Input) inheritedAround(own []netip.Prefix) *netipx.IPSet {
	var all netipx.IPSetBuilder
	for n := range in.View.Nodes() {
		for _, r := range n.InheritedRanges() {
			if slices.ContainsFunc(own, r.Overlaps) && in.mayInherit(r) {
				all.AddPrefix(r)
			}
		}
	}
	set, _ := all.IPSet() // the prefixes are valid
	return set
}

// Lends reports whether one of some inherited ranges overlaps a range of this node, so that Local depends on it.
func (in *Input) Lends(inherited []netip.Prefix) bool {
	return in.Self != nil && slices.ContainsFunc(inherited, func(r netip.Prefix) bool {
		return slices.ContainsFunc(in.Self.AllRanges(), r.Overlaps)
	})
}

// inherits reports whether a range that a node lists is routed to it.
func (in *Input) inherits(n *cluster.Node, r netip.Prefix) bool {
	return in.View.Heir(r) == n.Name && in.mayInherit(r)
}

// mayInherit refuses a range whose route would replace that of a pod range, or cut this node off from something.
func (in *Input) mayInherit(r netip.Prefix) bool {
	for other := range in.View.RangesOverlapping(r) {
		if other.Bits() >= r.Bits() {
			return false
		}
	}
	overlaps := func(s cluster.ServiceRange) bool { return s.Prefix.Overlaps(r) }
	isService := slices.ContainsFunc(in.ServiceRanges(), overlaps)
	return !isService && !slices.ContainsFunc(reserved, r.Overlaps) && in.checkLocal(r) == nil
}

// usable returns the parts of a range that no node has inherited. While the other network's allocator is at work,
// they also have to be granted.
func (in *Input) usable(r netip.Prefix, gateway netip.Addr, inherited *netipx.IPSet, shares bool) []ipam.Range {
	var free netipx.IPSetBuilder
	if !shares {
		free.AddPrefix(r)
	} else if in.Self.Inherited != nil {
		for _, granted := range in.Self.Inherited.Granted {
			if Within(granted, []netip.Prefix{r}) {
				free.AddPrefix(granted)
			}
		}
	}
	free.RemoveSet(inherited)
	set, _ := free.IPSet() // the prefixes are valid
	parts := []ipam.Range{}
	for _, span := range set.Ranges() {
		part := ipam.Range{Subnet: r, Start: span.From(), End: span.To(), Gateway: gateway}
		if _, _, hasRoom := part.Bounds(); hasRoom && gateway.IsValid() {
			parts = append(parts, part)
		}
	}
	return parts
}

// standsIn reports whether a range holds an address that stands in for one that is lent.
func (i Inheritance) standsIn(r netip.Prefix) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(i.lent)), r.Contains)
}

// IsLent reports whether the first two addresses of a served range are not this node's to use.
func (i Inheritance) IsLent(r netip.Prefix) bool {
	_, lent := i.lent[r]
	return lent
}

// OwnAddr returns this node's address among the pods of a served range, or the zero address if it has none.
func (i Inheritance) OwnAddr(r netip.Prefix) netip.Addr {
	if addr, lent := i.lent[r]; lent {
		return addr
	}
	return owned.NodeAddr(r)
}

// Probing returns the ranges from whose first address this node sends probes, and at which it answers them.
func (l *Local) Probing() []netip.Prefix { return slices.DeleteFunc(l.PodCIDRs(l.Covered), l.IsLent) }

// Sources returns ranges that together hold all of this node's pods.
func (l *Local) Sources() []netip.Prefix {
	outside := slices.DeleteFunc(slices.Clone(l.Inherited), func(r netip.Prefix) bool { return Within(r, l.Serves) })
	return slices.Concat(l.Serves, outside)
}

// addInheritedRanges gives each range that a peer has inherited the path of its podCIDR of that family.
func (in *Input) addInheritedRanges(p *Peer) {
	for _, inherited := range p.Node.InheritedRanges() {
		v6 := inherited.Addr().Is6()
		first := p.RangeOf(v6)
		if !in.inherits(p.Node, inherited) || first == nil || first.Reason == RangeTaken {
			continue
		}
		r := Range{Prefix: inherited, Extra: true, Routed: true, Reason: first.Reason, Via: first.Via}
		viaRouter := r.Reason.Path() == Direct && r.Reason != ForeignDirect && r.Via != p.Node.Underlay(v6)
		if viaRouter && !in.NoTunnel && p.Endpoint.IsValid() { // the router knows only podCIDRs
			r.Reason, r.Via = OffLink, netip.Addr{}
		}
		p.Ranges = append(p.Ranges, r)
	}
}
