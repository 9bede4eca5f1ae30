package cluster

import (
	"net/netip"
	"slices"
)

// heirs names, for each inherited range, the nodes that list it.
type heirs map[netip.Prefix][]string

func (h heirs) add(n *Node) {
	for _, r := range n.InheritedRanges() {
		h[r] = append(h[r], n.Name)
	}
}

func (h heirs) remove(n *Node) {
	for _, r := range n.InheritedRanges() {
		h[r] = slices.DeleteFunc(h[r], func(name string) bool { return name == n.Name })
		if len(h[r]) == 0 {
			delete(h, r)
		}
	}
}

// cover reports whether an inherited range holds all of r.
func (h heirs) cover(r netip.Prefix) bool {
	for bits := r.Bits(); bits >= 0 && len(h) > 0; bits-- {
		if len(h[netip.PrefixFrom(r.Addr(), bits).Masked()]) > 0 {
			return true
		}
	}
	return false
}

// changedShare returns the inherited ranges that only one of two states of a node has. Either may be nil.
func changedShare(old, next *Node) (changed []netip.Prefix) {
	counts := map[netip.Prefix]int{}
	for _, r := range old.InheritedRanges() {
		counts[r]--
	}
	for _, r := range next.InheritedRanges() {
		counts[r]++
	}
	for r, count := range counts {
		if count != 0 {
			changed = append(changed, r)
		}
	}
	return changed
}
