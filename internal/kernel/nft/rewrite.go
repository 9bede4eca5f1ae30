package nft

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// SetDest writes the address that Field.Map has found into this one packet. Conntrack does not learn of it.
func (f Family) SetDest() Rule {
	const ipv4Dest, ipv4Checksum, ipv6Dest = 16, 10, 24
	if f == IPv6 {
		return writePayload(unix.NFT_PAYLOAD_NETWORK_HEADER, ipv6Dest, f.Dest().Size, nil)
	}
	headerChecksum := attributes{}.
		Add(unix.NFTA_PAYLOAD_CSUM_TYPE, big(unix.NFT_PAYLOAD_CSUM_INET)...).
		Add(unix.NFTA_PAYLOAD_CSUM_OFFSET, big(ipv4Checksum)...)
	return writePayload(unix.NFT_PAYLOAD_NETWORK_HEADER, ipv4Dest, f.Dest().Size, headerChecksum)
}

// SetDestPort is as SetDest, for the port.
func SetDestPort() Rule {
	const offset = 2
	return writePayload(unix.NFT_PAYLOAD_TRANSPORT_HEADER, offset, DestPort.Size, nil)
}

// writePayload writes register 1 into the packet, and corrects the checksum of TCP or UDP.
func writePayload(base, offset, size uint32, more attributes) Rule {
	data := more.
		Add(unix.NFTA_PAYLOAD_SREG, big(1)...).
		Add(unix.NFTA_PAYLOAD_BASE, big(base)...).
		Add(unix.NFTA_PAYLOAD_OFFSET, big(offset)...).
		Add(unix.NFTA_PAYLOAD_LEN, big(size)...).
		Add(unix.NFTA_PAYLOAD_CSUM_FLAGS, big(unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR)...)
	bytes := attributes{}.AddText(unix.NFTA_EXPR_NAME, "payload").AddNested(unix.NFTA_EXPR_DATA, data)
	return Rule{encodedExpression{bytes: bytes}}
}

// DNATAsAddressed translates a connection to where SetDest and SetDestPort have addressed its first packet.
func (f Family) DNATAsAddressed() Rule { return Join(f.Dest().Load(1), DestPort.Load(2), f.dnat(1, 2)) }

// NoRouteBack matches a packet whose source the host does not route through the link that it came by.
func NoRouteBack() Rule {
	return Rule{
		&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: word(0)},
	}
}
