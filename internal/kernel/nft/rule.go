package nft

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a rule or a part of one. Join puts parts together.
type Rule []expr.Any

// Join concatenates parts of a rule.
func Join(parts ...Rule) Rule { return slices.Concat(parts...) }

// Family is IPv4 or IPv6.
type Family uint8

// The two families.
const (
	IPv4 Family = unix.NFPROTO_IPV4
	IPv6 Family = unix.NFPROTO_IPV6
)

// Families lists both families.
var Families = [...]Family{IPv4, IPv6}

// FamilyOf returns an address's family.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4
	}
	return IPv6
}

// String returns "4" or "6", for the names of sets and chains.
func (f Family) String() string {
	if f == IPv4 {
		return "4"
	}
	return "6"
}

// AddrType is the type of a set's key that holds an address.
func (f Family) AddrType() nftables.SetDatatype {
	if f == IPv4 {
		return nftables.TypeIPAddr
	}
	return nftables.TypeIP6Addr
}

// Match matches the family's packets. It must precede Source and Dest.
func (f Family) Match() Rule { return meta(expr.MetaKeyNFPROTO, 1).Is(string([]byte{byte(f)})) }

// Source is the packet's source address.
func (f Family) Source() Field {
	if f == IPv4 {
		return Payload(expr.PayloadBaseNetworkHeader, 12, 4)
	}
	return Payload(expr.PayloadBaseNetworkHeader, 8, 16)
}

// Dest is the packet's destination address.
func (f Family) Dest() Field {
	if f == IPv4 {
		return Payload(expr.PayloadBaseNetworkHeader, 16, 4)
	}
	return Payload(expr.PayloadBaseNetworkHeader, 24, 16)
}

// Field is something that a rule can load from a packet and test.
type Field struct {
	Size uint32
	Load func(register uint32) Rule
}

// Fields that do not depend on the family.
var (
	InName     = meta(expr.MetaKeyIIFNAME, unix.IFNAMSIZ)
	OutName    = meta(expr.MetaKeyOIFNAME, unix.IFNAMSIZ)
	L4Proto    = meta(expr.MetaKeyL4PROTO, 1)
	Mark       = meta(expr.MetaKeyMARK, 4)
	SourcePort = Payload(expr.PayloadBaseTransportHeader, 0, 2)
	DestPort   = Payload(expr.PayloadBaseTransportHeader, 2, 2)
	ConnState  = conn(expr.CtKeySTATE, 4)
	ConnStatus = conn(expr.CtKeySTATUS, 4)
	ConnMark   = conn(expr.CtKeyMARK, 4)
	connDir    = conn(expr.CtKeyDIRECTION, 1)
)

// Payload is a stretch of one of the packet's headers.
func Payload(base expr.PayloadBase, offset, size uint32) Field {
	return Field{size, func(r uint32) Rule {
		return Rule{&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: size}}
	}}
}

func meta(key expr.MetaKey, size uint32) Field {
	return Field{size, func(r uint32) Rule { return Rule{&expr.Meta{Key: key, Register: r}} }}
}

func conn(key expr.CtKey, size uint32) Field {
	return Field{size, func(r uint32) Rule { return Rule{&expr.Ct{Key: key, Register: r}} }}
}

// Fields concatenates fields, for a lookup in a set whose keys come from Concat.
func Fields(fields ...Field) Field {
	var size uint32
	for _, f := range fields {
		size += (f.Size + 3) &^ 3
	}
	return Field{size, func(uint32) Rule {
		var rule Rule
		register := uint32(unix.NFT_REG32_00) // the same storage as register 1
		for _, f := range fields {
			rule = append(rule, f.Load(register)...)
			register += (f.Size + 3) / 4
		}
		return rule
	}}
}

func (f Field) then(e expr.Any) Rule { return append(f.Load(1), e) }

func (f Field) bitwise(and, xor []byte) Field {
	return Field{f.Size, func(r uint32) Rule {
		return append(f.Load(r), &expr.Bitwise{SourceRegister: r, DestRegister: r, Len: f.Size, Mask: and, Xor: xor})
	}}
}

// Masked is the field's leading bits, the rest being zero.
func (f Field) Masked(bits int) Field {
	if bits == int(f.Size)*8 {
		return f
	}
	return f.bitwise(mask(int(f.Size), bits), make([]byte, f.Size))
}

// Is matches when the field starts with value. So InName.Is("pw") is
// iifname "pw*", and InName.Is(Name("pw")) matches that one link.
func (f Field) Is(value string) Rule {
	return f.then(&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(value)})
}

// IsNot is the opposite of Is.
func (f Field) IsNot(value string) Rule {
	return f.then(&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte(value)})
}

// Between matches from first to last.
func (f Field) Between(first, last string) Rule {
	return f.then(&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte(first), ToData: []byte(last)})
}

// Within matches an address inside a prefix.
func (f Field) Within(p netip.Prefix) Rule { return f.Masked(p.Bits()).Is(Addr(p.Masked().Addr())) }

// In matches a member of a set.
func (f Field) In(set string) Rule { return f.then(&expr.Lookup{SourceRegister: 1, SetName: set}) }

// NotIn is the opposite of In.
func (f Field) NotIn(set string) Rule {
	return f.then(&expr.Lookup{SourceRegister: 1, SetName: set, Invert: true})
}

// Dispatch takes the verdict that a verdict map holds for the field.
func (f Field) Dispatch(verdictMap string) Rule {
	return f.then(&expr.Lookup{SourceRegister: 1, SetName: verdictMap, IsDestRegSet: true})
}

// Map leaves the value that a map holds for the field in register 1.
func (f Field) Map(name string) Rule {
	return f.then(&expr.Lookup{SourceRegister: 1, SetName: name, IsDestRegSet: true, DestRegister: 1})
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

// HasAny matches a mark, state or status that has one of the bits.
func (f Field) HasAny(bits uint32) Rule { return f.bitwise(word(bits), word(0)).IsNot(string(word(0))) }

// HasNone is the opposite of HasAny.
func (f Field) HasNone(bits uint32) Rule { return f.bitwise(word(bits), word(0)).Is(string(word(0))) }

// StatusDNAT is the ConnStatus bit of a connection whose destination was translated.
const StatusDNAT = 1 << 5

// Reply matches packets in a connection's reply direction.
func Reply() Rule { return connDir.Is("\x01") }

// SetMark sets bits of the packet's mark.
func SetMark(bits uint32) Rule {
	return Mark.bitwise(word(^bits), word(bits)).
		then(&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1})
}

// Accept ends the base chain.
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop counts the packet and drops it.
func Drop() Rule { return Rule{&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop}} }

// Return goes back to the calling chain.
func Return() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictReturn}} }

// Jump calls a chain.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Goto continues in a chain.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }
