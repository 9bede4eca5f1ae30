// Package nft keeps one nftables table of family inet equal to a description
// of it. It writes only the difference, in one transaction, and touches no
// other table. Its Reader reads any table.
package nft

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Table is all that a table should hold.
type Table struct {
	Sets   []Set
	Chains []Chain
}

// Chain is a base chain if it has a Hook. A base chain's policy is accept.
type Chain struct {
	Name  string
	Hook  *Hook
	Rules []Rule
}

// Hook places a base chain. Package owned lists the priorities.
type Hook struct {
	Type     nftables.ChainType
	Point    Point
	Priority int32
}

// Point is a place on a packet's way through the kernel.
type Point uint32

// The hook points.
const (
	Prerouting  Point = unix.NF_INET_PRE_ROUTING
	Input       Point = unix.NF_INET_LOCAL_IN
	Forward     Point = unix.NF_INET_FORWARD
	Output      Point = unix.NF_INET_LOCAL_OUT
	Postrouting Point = unix.NF_INET_POST_ROUTING
)

// FilterHook returns the hook of a filter chain.
func FilterHook(point Point, priority int32) *Hook {
	return &Hook{nftables.ChainTypeFilter, point, priority}
}

// NATHook returns the hook of a chain that translates addresses.
func NATHook(point Point, priority int32) *Hook {
	return &Hook{nftables.ChainTypeNAT, point, priority}
}

// Set is a named set, or a map if it has a Value type.
type Set struct {
	Name string
	// Key has more than one type for a concatenation.
	Key []nftables.SetDatatype
	// Value is nftables.TypeVerdict alone for a verdict map.
	Value []nftables.SetDatatype
	// Interval sets hold ranges, which must not overlap. See Element.KeyEnd.
	Interval bool
	// Counter gives each element a counter. See Writer.Counters.
	Counter bool
	// Dynamic sets are filled by packets, and their elements are left alone. See Field.Remember.
	Dynamic bool
	// Capacity, if set, is the most elements of a Dynamic set. The kernel's default is 65,535.
	Capacity uint32
	// Elements may repeat.
	Elements []Element
}

// Element is a member of a set. Its strings hold bytes as the kernel compares
// them: see Addr, Port, Name and Concat.
type Element struct {
	Key string
	// KeyEnd is the last key of the range, in every element of an interval set.
	KeyEnd string
	// Value belongs to a map, Verdict to a verdict map.
	Value   string
	Verdict expr.Verdict
}

// Addr is an address as a key or value.
func Addr(a netip.Addr) string { return string(a.AsSlice()) }

// Port is a port as a key or value.
func Port(p uint16) string { return string(binary.BigEndian.AppendUint16(nil, p)) }

// Proto is a transport protocol's number as a key.
func Proto(p uint8) string { return string([]byte{p}) }

// Name is a link's name as a key.
func Name(link string) string {
	var b [unix.IFNAMSIZ]byte
	copy(b[:], link)
	return string(b[:])
}

// Concat joins the fields of a concatenation, each padded to four bytes.
func Concat(fields ...string) string {
	var b []byte
	for _, f := range fields {
		b = append(b, f...)
		b = append(b, make([]byte, -len(f)&3)...)
	}
	return string(b)
}

// Range is a prefix as an element of an interval set.
func Range(p netip.Prefix) Element {
	first := p.Masked().Addr().AsSlice()
	last := mask(len(first), p.Bits())
	for i := range last {
		last[i] = first[i] | ^last[i]
	}
	return Element{Key: string(first), KeyEnd: string(last)}
}

func mask(size, bits int) []byte {
	m := make([]byte, size)
	for i := range bits {
		m[i/8] |= 0x80 >> (i % 8)
	}
	return m
}

// A fingerprint is stored in a rule's user data, and as a set's comment. The kernel gives
// expressions back in another form than it took them, so these are compared.
type fingerprint string

func digest(parts ...[]byte) fingerprint {
	h := fnv.New64a()
	for _, p := range parts {
		h.Write(p)
	}
	return fingerprint(fmt.Sprintf("%016x", h.Sum64()))
}

func (r Rule) fingerprint() (fingerprint, error) {
	code, text := r.split()
	parts := [][]byte{[]byte(text)}
	for _, e := range code {
		part, err := encodeExpression(e)
		if err != nil {
			return "", err
		}
		parts = append(parts, part)
	}
	return digest(parts...), nil
}

func (s *Set) fingerprint() fingerprint {
	shape := fmt.Append(nil, s.Key, s.Value, s.Interval, s.Counter)
	if s.Dynamic {
		shape = append(shape, " dynamic"...)
	}
	if s.Capacity != 0 {
		shape = fmt.Append(shape, " ", s.Capacity)
	}
	return digest(shape)
}

// paired says whether the kernel stores each range as two elements.
func (s *Set) paired() bool { return s.Interval && len(s.Key) == 1 }

func (s *Set) isVerdictMap() bool { return len(s.Value) == 1 && s.Value[0] == nftables.TypeVerdict }
