package nft

import (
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

// DNATTo sends the connection to an address and a port, as Addr and Port give them.
func (f Family) DNATTo(addr, port string) Rule {
	return Join(Rule{
		&expr.Immediate{Register: 1, Data: []byte(addr)}, &expr.Immediate{Register: 2, Data: []byte(port)},
	},
		f.dnat(1, 2))
}

func (f Family) dnat(addr, port uint32) Rule {
	return Rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: addr, RegProtoMin: port}}
}

// Remember adds the field to a Dynamic set for a time, or renews it. The rule ends if the set is full.
func (f Field) Remember(set string, timeout time.Duration) Rule {
	return f.then(&expr.Dynset{SrcRegKey: 1, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout})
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
