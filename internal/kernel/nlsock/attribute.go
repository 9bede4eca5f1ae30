package nlsock

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"
)

// Attributes is a sequence of netlink attributes, or the value of one. Reading allocates nothing.
type Attributes []byte

// All yields each attribute's type and value.
func (r Attributes) All() iter.Seq2[uint16, Attributes] {
	return func(yield func(uint16, Attributes) bool) {
		for rest := r; len(rest) >= unix.SizeofNlAttr; {
			size := int(binary.NativeEndian.Uint16(rest))
			kind := binary.NativeEndian.Uint16(rest[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if size < unix.SizeofNlAttr || size > len(rest) || !yield(kind, rest[unix.SizeofNlAttr:size]) {
				return
			}
			rest = rest[min((size+3)&^3, len(rest)):]
		}
	}
}

// Get returns the first attribute of a type, or nil.
func (r Attributes) Get(kind uint16) Attributes {
	for k, value := range r.All() {
		if k == kind {
			return value
		}
	}
	return nil
}

// Text reads a string.
func (r Attributes) Text() string { return strings.TrimRight(string(r), "\x00") }

// Addr reads an IP address, which is zero if there is none.
func (r Attributes) Addr() netip.Addr {
	a, _ := netip.AddrFromSlice(r)
	return a
}

// Uint32 reads a number in the machine's byte order, or 0.
func (r Attributes) Uint32() uint32 {
	if len(r) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(r)
}

// BigUint32 reads a number in network byte order, or 0.
func (r Attributes) BigUint32() uint32 {
	if len(r) < 4 {
		return 0
	}
	return binary.BigEndian.Uint32(r)
}

// BigUint16 reads a number in network byte order, or 0.
func (r Attributes) BigUint16() uint16 {
	if len(r) < 2 {
		return 0
	}
	return binary.BigEndian.Uint16(r)
}

// BigUint64 reads a number in network byte order, or 0.
func (r Attributes) BigUint64() uint64 {
	if len(r) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(r)
}

// Add appends an attribute.
func (r Attributes) Add(kind uint16, value ...byte) Attributes {
	r = binary.NativeEndian.AppendUint16(r, uint16(unix.SizeofNlAttr+len(value)))
	r = binary.NativeEndian.AppendUint16(r, kind)
	return append(append(r, value...), make([]byte, -len(value)&3)...)
}

// AddNested appends an attribute that holds others.
func (r Attributes) AddNested(kind uint16, inner Attributes) Attributes {
	return r.Add(kind|unix.NLA_F_NESTED, inner...)
}

// AddUint32 appends a number in the machine's byte order.
func (r Attributes) AddUint32(kind uint16, value uint32) Attributes {
	var b [4]byte
	binary.NativeEndian.PutUint32(b[:], value)
	return r.Add(kind, b[:]...)
}

// AddAddr appends an IP address, unless it is zero.
func (r Attributes) AddAddr(kind uint16, a netip.Addr) Attributes {
	if !a.IsValid() {
		return r
	}
	return r.Add(kind, a.AsSlice()...)
}

// AddText appends a string.
func (r Attributes) AddText(kind uint16, text string) Attributes {
	return r.Add(kind, append([]byte(text), 0)...)
}
