// Package packet reads the headers of an IP packet that the kernel has handed over. It touches nothing.
package packet

import (
	"encoding/binary"
	"net/netip"
)

// The protocols that have ports.
const (
	TCP  = 6
	UDP  = 17
	SCTP = 132
)

// Packet has the ports 0 if its protocol has none, or if they were cut off.
type Packet struct {
	Src, Dst netip.AddrPort
	Protocol uint8
	// Transport is the protocol's header and what follows. It is empty in a fragment but the first.
	Transport []byte
}

// Parse reads a packet, or the start of one, and reports whether it has an IP header.
func Parse(data []byte) (p Packet, ok bool) {
	const ipv4Header, ipv6Header, fragmentOffset = 20, 40, 0x1fff
	var src, dst netip.Addr
	switch {
	case len(data) >= ipv4Header && data[0]>>4 == 4:
		src, dst = netip.AddrFrom4([4]byte(data[12:])), netip.AddrFrom4([4]byte(data[16:]))
		p.Protocol = data[9]
		if binary.BigEndian.Uint16(data[6:])&fragmentOffset == 0 {
			p.Transport = skip(data, max(ipv4Header, 4*int(data[0]&0xf)))
		}
	case len(data) >= ipv6Header && data[0]>>4 == 6:
		src, dst = netip.AddrFrom16([16]byte(data[8:])), netip.AddrFrom16([16]byte(data[24:]))
		p.Protocol, p.Transport = skipExtensions(data[6], data[ipv6Header:])
	default:
		return p, false
	}
	var srcPort, dstPort uint16
	if len(p.Transport) >= 4 && (p.Protocol == TCP || p.Protocol == UDP || p.Protocol == SCTP) {
		srcPort, dstPort = binary.BigEndian.Uint16(p.Transport), binary.BigEndian.Uint16(p.Transport[2:])
	}
	p.Src, p.Dst = netip.AddrPortFrom(src, srcPort), netip.AddrPortFrom(dst, dstPort)
	return p, true
}

func skip(data []byte, n int) []byte { return data[min(n, len(data)):] }

func skipExtensions(next uint8, data []byte) (protocol uint8, rest []byte) {
	const hopByHop, routing, fragment, options, unit = 0, 43, 44, 60, 8
	for len(data) >= unit {
		switch next {
		case hopByHop, routing, options:
			next, data = data[0], skip(data, unit*(1+int(data[1])))
		case fragment:
			if binary.BigEndian.Uint16(data[2:])>>3 != 0 {
				return data[0], nil
			}
			next, data = data[0], data[unit:]
		default:
			return next, data
		}
	}
	return next, data
}
