package allocator

import (
	"net/netip"

	"go4.org/netipx"
)

// pool is a cluster CIDR that is cut into ranges of one size.
type pool struct {
	cidr netip.Prefix
	bits int
	// next is where the search starts, so that a deleted node's range, which
	// its pods may still use for a while, is handed out last.
	next netip.Addr
}

// find returns a range that lies wholly in free. Its cost does not depend on the pool's size.
func (p *pool) find(free *netipx.IPSet) (found netip.Prefix, ok bool) {
	for _, block := range free.Prefixes() {
		if block.Bits() > p.bits || !p.cidr.Overlaps(block) {
			continue
		}
		if block.Contains(p.next) {
			return netip.PrefixFrom(p.next, p.bits), true
		}
		first := netip.PrefixFrom(block.Addr(), p.bits)
		if p.next.Less(block.Addr()) {
			return first, true
		}
		if !ok {
			found, ok = first, true
		}
	}
	return found, ok
}

// advance moves the start of the search past a range.
func (p *pool) advance(r netip.Prefix) { p.next = netipx.PrefixLastIP(r).Next() }
