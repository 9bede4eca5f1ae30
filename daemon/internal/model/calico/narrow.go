package calico

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Touched names the nodes for which Claims, Shares or Departed may differ from those of an earlier moment. It reports
// all after a rare change that can concern any node. A Node or block that has not changed must be the same pointer.
func (a Addresses) Touched(before Addresses) (names map[string]bool, all bool) {
	samePool := func(p, q Pool) bool {
		return p.Metadata.Name == q.Metadata.Name && p.Metadata.ResourceVersion == q.Metadata.ResourceVersion
	}
	if len(a.Nodes) != len(before.Nodes) || !slices.EqualFunc(a.Pools, before.Pools, samePool) ||
		!slices.Equal(a.Malformed, before.Malformed) {
		return nil, true
	}
	names = map[string]bool{}
	var changed netipx.IPSetBuilder
	for _, b := range changedBlocks(before.Blocks, a.Blocks) {
		changed.AddPrefix(b.CIDR)
		for _, name := range b.nodes {
			names[name] = true
		}
	}
	for i, n := range a.Nodes {
		old := before.Nodes[i]
		if n == old {
			continue
		}
		if n.Name != old.Name || !slices.Equal(n.AllRanges(), old.AllRanges()) {
			return nil, true
		}
		names[n.Name] = true
		for _, r := range old.InheritedRanges() { // another node may claim what this one has given up
			changed.AddPrefix(r)
		}
	}
	ranges, _ := changed.IPSet() // the prefixes are valid
	for _, n := range a.Nodes {
		if n.Announced && slices.ContainsFunc(stakes(n), ranges.OverlapsPrefix) {
			names[n.Name] = true
		}
	}
	return names, false
}

// changedBlocks returns those that are in only one of two lists.
func changedBlocks(before, after []*Block) (changed []*Block) {
	gone := make(map[*Block]bool, len(before))
	for _, b := range before {
		gone[b] = true
	}
	for _, b := range after {
		if !gone[b] {
			changed = append(changed, b)
		}
		delete(gone, b)
	}
	return slices.AppendSeq(changed, maps.Keys(gone))
}

// stakes are the ranges in which a block matters to a node that has moved, even if the block does not name the node.
func stakes(n *cluster.Node) []netip.Prefix {
	if n.Inherited == nil {
		return n.Ranges
	}
	return slices.Concat(n.Ranges, n.Inherited.Ranges)
}

// For returns the part that concerns some nodes. Its Claims, Shares and Departed answer for those alone.
func (a Addresses) For(names map[string]bool) Addresses {
	var builder netipx.IPSetBuilder
	for name := range names {
		if n := a.Nodes.Find(name); n != nil && n.Announced {
			for _, r := range stakes(n) {
				builder.AddPrefix(r)
			}
		}
	}
	ranges, _ := builder.IPSet() // the prefixes are valid
	isNamed := func(name string) bool { return names[name] }
	a.only, a.Blocks = names, slices.DeleteFunc(slices.Clone(a.Blocks), func(b *Block) bool {
		return !slices.ContainsFunc(b.nodes, isNamed) && !ranges.OverlapsPrefix(b.CIDR)
	})
	return a
}

// Covers reports whether a answers for a node.
func (a Addresses) Covers(node string) bool { return a.only == nil || a.only[node] }

// Covered returns the Nodes for which a answers.
func (a Addresses) Covered() []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(a.Nodes), func(n *cluster.Node) bool { return !a.Covers(n.Name) })
}
