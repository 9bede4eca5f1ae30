package cluster

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
)

type entry struct {
	prefix netip.Prefix
	node   *Node
}

// index is prefixes in order of first address and then of length.
type index struct {
	entries []entry
	lengths [129]bool // every prefix length that was ever inserted
}

func comparePrefixes(a, b netip.Prefix) int {
	return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
}

func compareEntries(a, b entry) int {
	if c := comparePrefixes(a.prefix, b.prefix); c != 0 {
		return c
	}
	return CompareAge(a.node, b.node)
}

func (x *index) insert(e entry) {
	i, _ := slices.BinarySearchFunc(x.entries, e, compareEntries)
	x.entries, x.lengths[e.prefix.Bits()] = slices.Insert(x.entries, i, e), true
}

func (x *index) remove(e entry) {
	if i, found := slices.BinarySearchFunc(x.entries, e, compareEntries); found {
		x.entries = slices.Delete(x.entries, i, i+1)
	}
}

func (x *index) from(p netip.Prefix) []entry {
	i, _ := slices.BinarySearchFunc(x.entries, p, func(e entry, p netip.Prefix) int {
		return comparePrefixes(e.prefix, p)
	})
	return x.entries[i:]
}

// overlapping yields the prefixes around p, and then those inside it.
func (x *index) overlapping(p netip.Prefix) iter.Seq2[netip.Prefix, *Node] {
	return func(yield func(netip.Prefix, *Node) bool) {
		for bits := range p.Bits() {
			if !x.lengths[bits] {
				continue
			}
			wider := netip.PrefixFrom(p.Addr(), bits).Masked()
			for _, e := range x.from(wider) {
				if e.prefix != wider {
					break
				}
				if !yield(e.prefix, e.node) {
					return
				}
			}
		}
		for _, e := range x.from(p) {
			if !p.Contains(e.prefix.Addr()) || !yield(e.prefix, e.node) {
				return
			}
		}
	}
}
