// Package ipam leases addresses from ranges, round-robin, and keeps the leases
// in a folder that any number of processes can share. It touches nothing but
// that folder, and no operation costs more in a larger range.
package ipam

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"strings"
)

// Range is the part of a subnet from which addresses are leased. The subnet's
// first two addresses, an IPv4 broadcast address and the gateway never are.
type Range struct {
	Subnet netip.Prefix `json:"subnet"`
	// Start and End are optional, inclusive bounds.
	Start netip.Addr `json:"start,omitzero"`
	End   netip.Addr `json:"end,omitzero"`
	// Gateway is optional.
	Gateway netip.Addr `json:"gateway,omitzero"`
}

// Bounds returns the lowest and the highest address that may be leased, and
// false if there is none.
func (r Range) Bounds() (first, last netip.Addr, ok bool) {
	if !r.Subnet.IsValid() {
		return first, last, false
	}
	first, last = r.Subnet.Masked().Addr().Next().Next(), lastOf(r.Subnet)
	if last.Is4() {
		last = last.Prev()
	}
	if !first.IsValid() || !last.IsValid() {
		return first, last, false
	}
	if r.Start.IsValid() && first.Less(r.Start) {
		first = r.Start
	}
	if r.End.IsValid() && r.End.Less(last) {
		last = r.End
	}
	return first, last, first.Less(last) || (first == last && first != r.Gateway)
}

// Contains reports whether addr may be leased from the range.
func (r Range) Contains(addr netip.Addr) bool {
	first, last, ok := r.Bounds()
	return ok && addr != r.Gateway && !addr.Less(first) && !last.Less(addr)
}

// Size returns how many addresses may be leased, or math.MaxInt64 if more.
func (r Range) Size() int64 {
	first, last, ok := r.Bounds()
	if !ok {
		return 0
	}
	a, b := first.As16(), last.As16()
	lowA, lowB := binary.BigEndian.Uint64(a[8:]), binary.BigEndian.Uint64(b[8:])
	high := binary.BigEndian.Uint64(b[:8]) - binary.BigEndian.Uint64(a[:8])
	if lowB < lowA {
		high--
	}
	if high > 0 || lowB-lowA >= math.MaxInt64 {
		return math.MaxInt64
	}
	size := int64(lowB-lowA) + 1
	if !r.Gateway.Less(first) && !last.Less(r.Gateway) {
		size--
	}
	return size
}

// String returns the subnet, and the bounds if any is set.
func (r Range) String() string {
	if !r.Start.IsValid() && !r.End.IsValid() {
		return r.Subnet.String()
	}
	first, last, _ := r.Bounds()
	return fmt.Sprintf("%s (%s to %s)", r.Subnet, first, last)
}

func lastOf(p netip.Prefix) netip.Addr {
	b := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(b)*8; bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// Pool is a list of ranges that do not overlap. A lease holds one address of
// each pool.
type Pool []Range

// Find returns the range from which addr may be leased.
func (p Pool) Find(addr netip.Addr) (Range, bool) {
	for _, r := range p {
		if r.Contains(addr) {
			return r, true
		}
	}
	return Range{}, false
}

// String lists the ranges.
func (p Pool) String() string {
	names := make([]string, len(p))
	for i, r := range p {
		names[i] = r.String()
	}
	return strings.Join(names, ", ")
}

// after yields each address of the pool once, ending with cursor if the pool has it.
func (p Pool) after(cursor netip.Addr) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		home, resume := 0, false
		for i, r := range p {
			if r.Contains(cursor) {
				home, resume = i, true
			}
		}
		for i := range p {
			r := p[(home+i)%len(p)]
			first, last, ok := r.Bounds()
			if resume && i == 0 {
				first = cursor.Next()
			}
			if ok && !r.walk(first, last, yield) {
				return
			}
		}
		if resume {
			first, _, _ := p[home].Bounds()
			p[home].walk(first, cursor, yield)
		}
	}
}

// compactAfter yields the rest of the cursor's range, and then the whole pool in order.
func (p Pool) compactAfter(cursor netip.Addr) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		if home, ok := p.Find(cursor); ok {
			_, last, _ := home.Bounds()
			if !home.walk(cursor.Next(), last, yield) {
				return
			}
		}
		for _, r := range p {
			first, last, ok := r.Bounds()
			if r.Contains(cursor) {
				last = cursor
			}
			if ok && !r.walk(first, last, yield) {
				return
			}
		}
	}
}

// walk reports false once yield has.
func (r Range) walk(from, to netip.Addr, yield func(netip.Addr) bool) bool {
	for a := from; a.IsValid() && !to.Less(a); a = a.Next() {
		if a != r.Gateway && !yield(a) {
			return false
		}
	}
	return true
}
