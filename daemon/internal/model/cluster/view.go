package cluster

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/ips"
)

// View is the cluster's nodes, indexed so that a question about one node costs
// about the same in a cluster of any size.
type View struct {
	Services Services

	nodes     map[string]*Node
	ranges    index
	addresses index
	heirs     heirs
}

// NewView returns a view of some nodes.
func NewView(nodes []*Node) *View {
	v := &View{nodes: make(map[string]*Node, len(nodes)), heirs: heirs{}}
	for _, n := range nodes {
		v.nodes[n.Name] = n
		v.heirs.add(n)
		v.eachEntry(n, func(x *index, e entry) { x.entries, x.lengths[e.prefix.Bits()] = append(x.entries, e), true })
	}
	slices.SortFunc(v.ranges.entries, compareEntries)
	slices.SortFunc(v.addresses.entries, compareEntries)
	return v
}

// Node returns a node, or nil.
func (v *View) Node(name string) *Node { return v.nodes[name] }

// Len returns the number of nodes.
func (v *View) Len() int { return len(v.nodes) }

// Nodes yields the nodes in no order.
func (v *View) Nodes() iter.Seq[*Node] { return maps.Values(v.nodes) }

// Set replaces a node, or deletes it if n is nil.
func (v *View) Set(name string, n *Node) {
	if old := v.nodes[name]; old != nil {
		v.eachEntry(old, (*index).remove)
		v.heirs.remove(old)
		delete(v.nodes, name)
	}
	if n != nil {
		v.eachEntry(n, (*index).insert)
		v.heirs.add(n)
		v.nodes[name] = n
	}
}

func (v *View) eachEntry(n *Node, f func(*index, entry)) {
	for _, r := range n.AllRanges() {
		f(&v.ranges, entry{r, n})
	}
	for _, a := range n.AllAddresses() {
		f(&v.addresses, entry{ips.Single(a), n})
	}
}

// RangesOverlapping yields the pod ranges that overlap p, with their nodes.
func (v *View) RangesOverlapping(p netip.Prefix) iter.Seq2[netip.Prefix, *Node] {
	return v.ranges.overlapping(p)
}

// Heir names the node that has inherited exactly this range, or is empty. The controller writes one Node at a time, so
// two may list a range for a moment. The first by name then has it.
func (v *View) Heir(r netip.Prefix) string {
	if names := v.heirs[r]; len(names) > 0 {
		return slices.Min(names)
	}
	return ""
}

// AddressesIn yields the node addresses inside p, with their nodes.
func (v *View) AddressesIn(p netip.Prefix) iter.Seq2[netip.Addr, *Node] {
	return func(yield func(netip.Addr, *Node) bool) {
		for host, n := range v.addresses.overlapping(p) {
			if !yield(host.Addr(), n) {
				return
			}
		}
	}
}

// LikeliestHolder returns the node to name for an address that several may report: the
// oldest that is reached at it, or else the oldest. It returns nil if none reports it.
func (v *View) LikeliestHolder(a netip.Addr) (oldest *Node) {
	for _, n := range v.AddressesIn(ips.Single(a)) {
		if n.Underlay(a.Is6()) == a {
			return n
		}
		oldest = cmp.Or(oldest, n)
	}
	return oldest
}

// Holders yields the nodes that report an address as one they send from.
func (v *View) Holders(a netip.Addr) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for _, n := range v.addresses.overlapping(ips.Single(a)) {
			if slices.Contains(n.Senders(), a) && !yield(n) {
				return
			}
		}
	}
}

// Entangled reports whether a node shares a range or an address with another,
// so that a change to it can change the plan for others.
func (v *View) Entangled(n *Node) bool {
	if n == nil {
		return false
	}
	other := func(found iter.Seq2[netip.Prefix, *Node]) bool {
		for _, m := range found {
			if m.Name != n.Name {
				return true
			}
		}
		return false
	}
	for _, r := range n.AllRanges() {
		if other(v.ranges.overlapping(r)) || other(v.addresses.overlapping(r)) || v.heirs.cover(r) {
			return true
		}
	}
	for _, r := range n.InheritedRanges() {
		if len(v.heirs[r]) > 1 {
			return true
		}
	}
	for _, a := range n.AllAddresses() {
		if other(v.ranges.overlapping(ips.Single(a))) {
			return true
		}
	}
	return slices.ContainsFunc(n.Senders(), func(a netip.Addr) bool {
		return other(v.addresses.overlapping(ips.Single(a)))
	})
}
