// Package space finds free ranges in a wider one. It is pure.
package space

import (
	"net/netip"

	"go4.org/netipx"
)

// Space is a range that pod ranges are cut from.
type Space struct {
	CIDR netip.Prefix
	// next is where the search starts, so that a deleted node's range, which
	// its pods may still use for a while, is handed out last.
	next netip.Addr
}

// New returns a space whose search starts at its beginning.
func New(cidr netip.Prefix) Space { return Space{CIDR: cidr, next: cidr.Addr()} }

// Find returns a range of a size that lies wholly in free. Its cost does not depend on the space's size.
func (s *Space) Find(free *netipx.IPSet, bits int) (found netip.Prefix, ok bool) {
	for _, block := range free.Prefixes() {
		if block.Bits() < s.CIDR.Bits() && block.Overlaps(s.CIDR) {
			block = s.CIDR // it has merged with the space next to it
		}
		if block.Bits() > bits || !s.CIDR.Overlaps(block) {
			continue
		}
		if block.Contains(s.next) {
			return netip.PrefixFrom(s.next, bits).Masked(), true
		}
		first := netip.PrefixFrom(block.Addr(), bits)
		if s.next.Less(block.Addr()) {
			return first, true
		}
		if !ok {
			found, ok = first, true
		}
	}
	return found, ok
}

// Advance moves the start of the search past a range.
func (s *Space) Advance(r netip.Prefix) { s.next = netipx.PrefixLastIP(r).Next() }
