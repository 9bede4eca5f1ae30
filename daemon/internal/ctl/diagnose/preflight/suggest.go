package preflight

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// Where suggestions come from, in this order. 172.17.0.0/16 is Docker's.
var (
	podSpace = prefixes("10.244.0.0/16", "10.128.0.0/9", "10.0.0.0/8", "172.24.0.0/13", "192.168.128.0/17",
		"100.64.0.0/10", "fd00:10:244::/48", "fd00::/8")
	serviceSpace = prefixes("10.96.0.0/12", "172.20.0.0/14", "198.18.0.0/15", "fd00:10:96::/48", "fd01::/16")
)

// suggest finds a cluster CIDR with room for twice the nodes, and for no fewer than 256.
func (p Plan) suggest(v6 bool) (Capacity, bool) {
	family := netip.IPv4Unspecified()
	if v6 {
		family = netip.IPv6Unspecified()
	}
	mask := p.mask(v6)
	for mask > 1 && podsIn(netip.PrefixFrom(family, mask)) < cmp.Or(p.MaxPods, DefaultMaxPods) {
		mask--
	}
	nodes := min(max(p.WantNodes, len(p.Nodes), 1), 1<<24)
	least := bits.Len(uint(nodes - 1))
	most := max(least+1, 8)
	if v6 {
		most = min(most, mostSplitBits)
	}
	for split := most; split >= least; split-- {
		if free, ok := p.free(podSpace, v6, mask-split, nil); ok {
			return capacity(free, mask), true
		}
	}
	return Capacity{}, false
}

func (p Plan) freeServiceRange(old netip.Prefix) (netip.Prefix, bool) {
	taken := slices.Clone(p.ClusterCIDRs)
	for _, n := range p.Nodes {
		taken = append(taken, n.Ranges...)
	}
	return p.free(serviceSpace, old.Addr().Is6(), max(old.Bits(), 16), taken)
}

func (p Plan) free(spaces []netip.Prefix, v6 bool, length int, taken []netip.Prefix) (netip.Prefix, bool) {
	for _, space := range spaces {
		if space.Addr().Is6() != v6 || length < space.Bits() {
			continue
		}
		var b netipx.IPSetBuilder
		b.AddPrefix(space)
		for _, r := range slices.Concat(taken, p.Networks) {
			b.RemovePrefix(r)
		}
		for _, s := range p.Services {
			b.RemovePrefix(s.Prefix)
		}
		for _, n := range p.Nodes {
			for _, addr := range slices.Concat(n.Senders(), n.ExternalIPs) {
				b.Remove(addr)
			}
		}
		set, _ := b.IPSet() // all that went in is valid
		if found, _, ok := set.RemoveFreePrefix(uint8(length)); ok {
			return found, true
		}
	}
	return netip.Prefix{}, false
}
