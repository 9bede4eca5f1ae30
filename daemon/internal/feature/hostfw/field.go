package hostfw

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

const tcpSYN = 0x02

func word(v int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(v)) }

func linkName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

// loadField runs an expression that reads something of the packet, or sets it.
func (w *walk) loadField(expression string, a nlsock.Attributes, r *registers) {
	const attrDestination = 1 // in all four expressions
	into := a.Get(attrDestination)
	if into == nil {
		w.marked = true
		return
	}
	var field []byte
	switch expression {
	case "meta":
		field = w.meta(a.Get(unix.NFTA_META_KEY).BigUint32())
	case "ct":
		field = w.conntrack(a.Get(unix.NFTA_CT_KEY).BigUint32())
	case "payload":
		field = w.payload(a.Get(unix.NFTA_PAYLOAD_BASE).BigUint32(), int(a.Get(unix.NFTA_PAYLOAD_OFFSET).BigUint32()),
			int(a.Get(unix.NFTA_PAYLOAD_LEN).BigUint32()))
	case "fib":
		if flags := a.Get(unix.NFTA_FIB_FLAGS).BigUint32(); a.Get(unix.NFTA_FIB_RESULT).
			BigUint32() == unix.NFT_FIB_RESULT_ADDRTYPE &&
			(flags == unix.NFTA_FIB_F_DADDR || flags == unix.NFTA_FIB_F_SADDR) {
			field = word(w.addrType(flags == unix.NFTA_FIB_F_DADDR))
		}
	}
	r.store(into, field)
}

func (w *walk) addrType(destination bool) int {
	if destination && w.hook() == input {
		return unix.RTN_LOCAL
	}
	return unix.RTN_UNICAST
}

func (w *walk) mark() []byte {
	if w.marked {
		return nil
	}
	return word(0)
}

func (w *walk) meta(key uint32) []byte {
	switch key {
	case unix.NFT_META_IIFNAME:
		return linkName(w.in.Name)
	case unix.NFT_META_OIFNAME:
		return linkName(w.out.Name)
	case unix.NFT_META_IIF:
		return word(w.in.Index)
	case unix.NFT_META_OIF:
		return word(w.out.Index)
	case unix.NFT_META_NFPROTO:
		return []byte{byte(w.family())}
	case unix.NFT_META_L4PROTO:
		return []byte{w.protocol}
	case unix.NFT_META_PKTTYPE:
		return []byte{unix.PACKET_HOST}
	case unix.NFT_META_MARK:
		return w.mark()
	}
	return nil
}

func (w *walk) conntrack(key uint32) []byte {
	switch {
	case key == unix.NFT_CT_STATE && w.untracked:
		return word(stateUntracked)
	case key == unix.NFT_CT_STATE:
		return word(stateNew)
	case key == unix.NFT_CT_STATUS:
		return word(0)
	case key == unix.NFT_CT_MARK:
		return w.mark()
	}
	return nil
}

// payload knows addresses, protocol, ports and TCP flags.
func (w *walk) payload(base uint32, offset, size int) []byte {
	addrs := append(w.from.AsSlice(), w.to.AsSlice()...)
	var known map[int][]byte
	switch {
	case base == unix.NFT_PAYLOAD_TRANSPORT_HEADER:
		known = map[int][]byte{
			0: binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, anySourcePort), w.port),
		}
		if w.protocol == unix.IPPROTO_TCP {
			known[13] = []byte{tcpSYN}
		}
	case base != unix.NFT_PAYLOAD_NETWORK_HEADER:
	case w.from.Is4():
		known = map[int][]byte{9: {w.protocol}, 12: addrs}
	default:
		known = map[int][]byte{6: {w.protocol}, 8: addrs}
	}
	for start, data := range known {
		if offset >= start && offset+size <= start+len(data) {
			return data[offset-start:][:size]
		}
	}
	return nil
}
