package calico

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/owned"
)

// grantBits bounds what a node is granted of one podCIDR: its first 512 addresses. Calico lists each address, and an
// IPv6 range has too many.
const grantBits = 9

// Addresses is Calico's allocator and the Nodes at one moment.
type Addresses struct {
	Nodes  cluster.List[*cluster.Node]
	Pools  []Pool
	Blocks []*Block
	// Malformed names the blocks that exist beside those, and cannot be used.
	Malformed []string

	// only is nil unless For has chosen some nodes.
	only map[string]bool
}

// Claims returns the blocks to write so that each Podway node holds all that is free in its podCIDRs. An address in
// another node's block becomes one that is borrowed, for which Calico has a route of its own. It also names the nodes
// that gain by those writes.
func (a Addresses) Claims() (writes []*Block, gaining map[string]bool) {
	blocks, gaining := map[netip.Prefix]*Block{}, map[string]bool{}
	for _, b := range a.Blocks {
		blocks[b.CIDR] = b
	}
	written := map[netip.Prefix]*Block{}
	tunnels := a.tunnels()
	for _, n := range a.Covered() {
		for _, r := range n.Ranges {
			if !n.Announced {
				break
			}
			v6 := r.Addr().Is6()
			window := netip.PrefixFrom(r.Addr(), max(r.Bits(), r.Addr().BitLen()-grantBits))
			needsTunnel := lacksTunnel(n, v6) && !cluster.OfFamily(tunnels[n.Name], v6).IsValid()
			// Backwards, so that a tunnel does not get one of the range's first two addresses.
			for _, cidr := range slices.Backward(a.blocksOver(window)) {
				if blocks[cidr] == nil && (slices.Contains(a.Malformed, ObjectName(cidr)) || a.isStillInherited(cidr)) {
					continue
				}
				b, changes := cmp.Or(blocks[cidr], newBlock(cidr, n.Name)), map[int]*Attribute{}
				for _, s := range slices.Backward(b.slots()) {
					if s.holder != nil || !window.Contains(s.addr) || b.Deleted {
						continue
					}
					changes[s.ordinal] = new(grant(n.Name))
					if needsTunnel {
						changes[s.ordinal], needsTunnel = new(tunnel(n.Name, v6)), false
					}
				}
				if len(changes) > 0 {
					blocks[cidr] = b.with(changes)
					written[cidr], gaining[n.Name] = blocks[cidr], true
				}
			}
		}
	}
	return slices.Collect(maps.Values(written)), gaining
}

// blocksOver returns the ranges of the blocks that Calico could make over a range.
func (a Addresses) blocksOver(window netip.Prefix) (blocks []netip.Prefix) {
	for _, pool := range a.Pools {
		if pool.Fault != nil || !pool.Spec.usesVXLAN() || !pool.Spec.CIDR.Overlaps(window) {
			continue
		}
		for addr := window.Addr(); window.Contains(addr); {
			block := netip.PrefixFrom(addr, pool.Spec.blockBits()).Masked()
			if pool.Spec.CIDR.Contains(addr) {
				blocks = append(blocks, block)
			}
			addr = netipx.PrefixLastIP(block).Next()
		}
	}
	return blocks
}

// tunnels returns the addresses that are allocated to each node's VXLAN devices.
func (a Addresses) tunnels() map[string][]netip.Addr {
	tunnels := map[string][]netip.Addr{}
	for _, b := range a.Blocks {
		for _, s := range b.slots() {
			if s.holder != nil && s.holder.isTunnel() {
				tunnels[s.holder.node()] = append(tunnels[s.holder.node()], s.addr)
			}
		}
	}
	return tunnels
}

// Departed names the nodes that are gone or have returned to Calico, and hold grants that Release may free.
func (a Addresses) Departed() map[string]bool {
	departed := map[string]bool{}
	for _, b := range a.Blocks {
		for _, s := range b.slots() {
			if s.holder == nil || !s.holder.isGrant() || !a.Covers(s.holder.node()) {
				continue
			}
			if n := a.Nodes.Find(s.holder.node()); n == nil || !n.Announced && !isNodeAddr(n, s.addr) {
				departed[s.holder.node()] = true
			}
		}
	}
	return departed
}

func isNodeAddr(n *cluster.Node, addr netip.Addr) bool {
	return n != nil && slices.ContainsFunc(n.Ranges, func(r netip.Prefix) bool { return owned.NodeAddr(r) == addr })
}

// Release returns the blocks to write so that a departed node holds only the grants that may still be in use. Those
// are its pods' addresses, and its own address in each range. Pods that Podway started route through that address,
// and it is the source of the open connections that the node has masqueraded into Podway's tunnel.
func (a Addresses) Release(node string, podAddrs []netip.Addr) (writes []*Block) {
	n := a.Nodes.Find(node)
	for _, b := range a.Blocks {
		changes := map[int]*Attribute{}
		for _, s := range b.slots() {
			granted := s.holder != nil && s.holder.isGrant() && s.holder.node() == node
			if granted && !isNodeAddr(n, s.addr) && !slices.Contains(podAddrs, s.addr) {
				changes[s.ordinal] = nil
			}
		}
		if len(changes) > 0 {
			writes = append(writes, b.with(changes))
		}
	}
	return writes
}

// Shares returns what each Node has of Calico's addresses: those that Calico routes to it. Settled is left to
// the caller.
func (a Addresses) Shares() map[string]*cluster.Inherited {
	type share struct{ routed, granted netipx.IPSetBuilder }
	building := map[string]*share{}
	for _, n := range a.Covered() {
		building[n.Name] = &share{}
	}
	var allBlocks netipx.IPSetBuilder
	for _, b := range a.Blocks {
		allBlocks.AddPrefix(b.CIDR)
		host := building[b.host()]
		if host != nil {
			host.routed.AddPrefix(b.CIDR)
		}
		for _, s := range b.slots() {
			if s.holder == nil || s.holder.node() == "" || s.holder.node() == b.host() && !s.holder.isGrant() {
				continue
			}
			if host != nil {
				host.routed.Remove(s.addr)
			}
			if holder := building[s.holder.node()]; holder != nil && s.holder.isGrant() {
				holder.granted.Add(s.addr)
			} else if holder != nil {
				holder.routed.Add(s.addr)
			}
		}
	}
	podCIDRs, tunnels, settings := a.sortedPodCIDRs(), a.tunnels(), settingsOf(a.Pools)
	inBlocks, _ := allBlocks.IPSet() // the blocks are valid
	shares := map[string]*cluster.Inherited{}
	for _, n := range a.Covered() {
		routed, _ := building[n.Name].routed.IPSet()
		granted, _ := building[n.Name].granted.IPSet()
		share := &cluster.Inherited{Version: cluster.InheritedVersion, Settings: settings}
		for _, r := range routed.Prefixes() {
			share.Ranges = append(share.Ranges, narrowerThanPodCIDRs(r, podCIDRs)...)
		}
		share.Own = ownAddrs(n, tunnels[n.Name])
		if n.Announced {
			share.Granted = granted.Prefixes()
			keepWithoutBlock(share, n, inBlocks)
		} else {
			share.Kept = granted.Prefixes()
		}
		shares[n.Name] = share
	}
	return shares
}

// keepWithoutBlock leaves a moved node what it had of blocks that have vanished. They do so when Calico is
// uninstalled, while its pods still run.
func keepWithoutBlock(share *cluster.Inherited, n *cluster.Node, inBlocks *netipx.IPSet) {
	if n.Inherited == nil {
		return
	}
	keep := func(now, before []netip.Prefix) []netip.Prefix {
		for _, r := range before {
			if inBlocks.ContainsPrefix(r) { // the usual case, for which the rest is too slow
				continue
			}
			var without netipx.IPSetBuilder
			without.AddPrefix(r)
			without.RemoveSet(inBlocks)
			parts, _ := without.IPSet() // the prefixes are valid
			now = append(now, parts.Prefixes()...)
		}
		slices.SortFunc(now, netip.Prefix.Compare)
		return now
	}
	share.Ranges, share.Granted = keep(share.Ranges, n.Inherited.Ranges), keep(share.Granted, n.Inherited.Granted)
}

// isStillInherited reports whether a moved node may have pods in a range.
func (a Addresses) isStillInherited(r netip.Prefix) bool {
	return slices.ContainsFunc(a.Nodes, func(n *cluster.Node) bool {
		return n.Announced && slices.ContainsFunc(n.InheritedRanges(), r.Overlaps)
	})
}

// ownAddrs prefers the tunnel addresses that the Node's annotations give.
func ownAddrs(n *cluster.Node, allocated []netip.Addr) (own []netip.Addr) {
	for _, v6 := range []bool{false, true} {
		addr := cluster.OfFamily(allocated, v6)
		if n.Foreign != nil {
			addr = cmp.Or(n.Foreign.End(v6).Addr, addr)
		}
		if addr.IsValid() {
			own = append(own, addr)
		}
	}
	return own
}

func (a Addresses) sortedPodCIDRs() (all []netip.Prefix) {
	for _, n := range a.Nodes {
		all = append(all, n.AllRanges()...)
	}
	slices.SortFunc(all, byAddress)
	return all
}

// byAddress puts the ranges that lie inside a range right behind it.
func byAddress(p, q netip.Prefix) int {
	return cmp.Or(p.Addr().Compare(q.Addr()), cmp.Compare(p.Bits(), q.Bits()))
}

// narrowerThanPodCIDRs halves a range until the route to each part wins over that to any podCIDR.
func narrowerThanPodCIDRs(r netip.Prefix, sorted []netip.Prefix) []netip.Prefix {
	next, _ := slices.BinarySearchFunc(sorted, r, byAddress)
	if next == len(sorted) || !r.Contains(sorted[next].Addr()) || r.IsSingleIP() {
		return []netip.Prefix{r}
	}
	lower := netip.PrefixFrom(r.Addr(), r.Bits()+1)
	upper := netip.PrefixFrom(netipx.PrefixLastIP(lower).Next(), r.Bits()+1)
	return append(narrowerThanPodCIDRs(lower, sorted), narrowerThanPodCIDRs(upper, sorted)...)
}
