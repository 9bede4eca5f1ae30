package nft

import (
	"net/netip"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Random is a number from 0 to below a limit, drawn each time that it is loaded. Its type is nftables.TypeInteger.
func Random(limit uint32) Field {
	return Field{4, func(r uint32) Rule {
		return Rule{&expr.Numgen{Register: r, Modulus: limit, Type: unix.NFT_NG_RANDOM}}
	}}
}

// Number is a plain number as a key, or to compare Random with.
func Number(n uint32) string { return string(word(n)) }

// FromThisHost matches a packet whose source is an address of the host.
func FromThisHost() Rule { return isLocal(expr.Fib{FlagSADDR: true}) }

// ToThisHost matches a packet whose destination is an address of the host.
func ToThisHost() Rule { return isLocal(expr.Fib{FlagDADDR: true}) }

func isLocal(lookup expr.Fib) Rule {
	lookup.Register, lookup.ResultADDRTYPE = 1, true
	return Rule{&lookup, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: word(unix.RTN_LOCAL)}}
}

// DNAT sends the connection to the address and port that Field.Map has found.
func (f Family) DNAT() Rule { return f.dnat(unix.NFT_REG32_00, unix.NFT_REG32_00+f.Dest().Size/4) }

// DNATToPort sends the connection to the address that Field.Map has found, and to a fixed port.
func (f Family) DNATToPort(port uint16) Rule {
	return Join(Rule{&expr.Immediate{Register: 2, Data: []byte(Port(port))}}, f.dnat(1, 2))
}

// SNATTo gives the connection a source address, and a random port.
func SNATTo(addr netip.Addr) Rule {
	return Rule{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(FamilyOf(addr)), RegAddrMin: 1, FullyRandom: true},
	}
}

// DialledAddr is the connection's destination address before any translation.
func (f Family) DialledAddr() Field {
	key := uint32(unix.NFT_CT_DST_IP)
	if f == IPv6 {
		key = unix.NFT_CT_DST_IP6
	}
	return originalTuple(key, f.Dest().Size)
}

// DialledPort is the connection's destination port before any translation. A match of L4Proto must precede it.
var DialledPort = originalTuple(unix.NFT_CT_PROTO_DST, 2)

func originalTuple(key, size uint32) Field {
	const originalDirection = 0
	return Field{size, func(register uint32) Rule {
		data := attributes{}.Add(unix.NFTA_CT_KEY, big(key)...).Add(unix.NFTA_CT_DREG, big(register)...).
			Add(unix.NFTA_CT_DIRECTION, originalDirection)
		bytes := attributes{}.AddText(unix.NFTA_EXPR_NAME, "ct").AddNested(unix.NFTA_EXPR_DATA, data)
		return Rule{encodedExpression{bytes: bytes}}
	}}
}

func (f Family) dnat(addr, port uint32) Rule {
	return Rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: addr, RegProtoMin: port}}
}

// Remember adds the field to a Dynamic set for a time, or renews it. The rule ends if the set is full.
func (f Field) Remember(set string, timeout time.Duration) Rule {
	return f.then(&expr.Dynset{SrcRegKey: 1, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout})
}

// RememberWith is Remember for a Dynamic map. A key that is renewed keeps its value. Key and value may have up to
// 16 bytes each: nft 1.0.6 crashes when it loads a listing with a larger value.
func (f Field) RememberWith(name string, value Field, timeout time.Duration) Rule {
	return Join(f.Load(1), value.Load(2), Rule{&expr.Dynset{
		SrcRegKey: 1, SrcRegData: 2, SetName: name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout,
	}})
}

// ClearMark clears bits of the packet's mark.
func ClearMark(bits uint32) Rule {
	return Mark.bitwise(word(^bits), word(0)).
		then(&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1})
}

// Reset refuses a TCP connection.
func Reset() Rule {
	return Join(L4Proto.Is(Proto(unix.IPPROTO_TCP)), Rule{&expr.Counter{}, &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
}

// Reject answers that the port is unreachable.
func Reject() Rule {
	return Rule{
		&expr.Counter{}, &expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH},
	}
}
