package iptables

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// The matches and targets below are laid out as in linux/netfilter/xt_*.h and nf_nat.h.

var native = binary.NativeEndian

// struct nf_nat_range
const (
	natFirstAddrAt, natLastAddrAt, natFirstPortAt, natLastPortAt, natRangeSize = 4, 20, 36, 38, 40
	natMapsAddrAndPort                                                         = 3
)

func padded(info []byte, size int) *xt.Unknown {
	whole := make(xt.Unknown, (size+7)&^7)
	copy(whole, info)
	return &whole
}

func match(name string, revision uint32, size int, info []byte) nft.Rule {
	return nft.Rule{&expr.Match{Name: name, Rev: revision, Info: padded(info, size)}}
}

func target(name string, revision uint32, size int, info []byte) nft.Rule {
	return nft.Rule{&expr.Counter{}, &expr.Target{Name: name, Rev: revision, Info: padded(info, size)}}
}

// Comment is "-m comment --comment TEXT".
func Comment(text string) nft.Rule {
	const size = 256
	return match("comment", 0, size, []byte(text[:min(len(text), size-1)]))
}

// Jump is "-j CHAIN".
func Jump(chain string) nft.Rule { return nft.Join(nft.Rule{&expr.Counter{}}, nft.Jump(chain)) }

// ToLocal is "-m addrtype --dst-type LOCAL".
func ToLocal() nft.Rule {
	return match("addrtype", 1, 8, native.AppendUint16(make([]byte, 2), 1<<unix.RTN_LOCAL))
}

// ToPort is "-p PROTOCOL --dport PORT", for TCP, UDP and SCTP.
func ToPort(protocol uint8, port uint16) nft.Rule {
	const anyPort, sctpSize, sctpFlagsAt, sctpByDestPort = 0xffff, 296, 284, 2
	ports := func(info []byte, first, last uint16) []byte {
		return native.AppendUint16(native.AppendUint16(info, first), last)
	}
	rule := nft.L4Proto.Is(nft.Proto(protocol))
	switch protocol {
	case unix.IPPROTO_TCP:
		return nft.Join(rule, match("tcp", 0, 12, ports(ports(nil, 0, anyPort), port, port)))
	case unix.IPPROTO_UDP:
		return nft.Join(rule, match("udp", 0, 10, ports(ports(nil, 0, anyPort), port, port)))
	}
	info := *padded(ports(ports(nil, port, port), 0, anyPort), sctpSize)
	native.PutUint32(info[sctpFlagsAt:], sctpByDestPort)
	return nft.Join(rule, match("sctp", 0, sctpSize, info))
}

// HasMark is "-m mark --mark BITS/BITS".
func HasMark(bits uint32) nft.Rule {
	return match("mark", 1, 12, native.AppendUint32(native.AppendUint32(nil, bits), bits))
}

// SetMark is "-j MARK --set-xmark BITS/BITS".
func SetMark(bits uint32) nft.Rule {
	return target("MARK", 2, 8, native.AppendUint32(native.AppendUint32(nil, bits), bits))
}

// Masquerade is "-j MASQUERADE".
func Masquerade(family nft.Family) nft.Rule {
	if family == nft.IPv6 {
		return target("MASQUERADE", 0, natRangeSize, nil)
	}
	return target("MASQUERADE", 0, 20, native.AppendUint32(nil, 1)) // a list of one empty range
}

// DNAT is "-j DNAT --to-destination ADDRESS:PORT".
func DNAT(to netip.AddrPort) nft.Rule {
	const size = natRangeSize + 4 // revision 2 adds a base port
	info := make([]byte, size)
	native.PutUint32(info, natMapsAddrAndPort)
	copy(info[natFirstAddrAt:], to.Addr().AsSlice())
	copy(info[natLastAddrAt:], to.Addr().AsSlice())
	binary.BigEndian.PutUint16(info[natFirstPortAt:], to.Port())
	binary.BigEndian.PutUint16(info[natLastPortAt:], to.Port())
	return target("DNAT", 2, size, info)
}
