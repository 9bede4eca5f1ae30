package simulate

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/internal/kernel/nft"
)

const (
	tcpSYN = 0x02
	// Conntrack states, as nftables has them.
	stateNew       = 1 << 3
	stateUntracked = 1 << 6
)

func word(v int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(v)) }

// field returns nil for what is not known of the packet.
func (w *walk) field(load ruleset.Load) []byte {
	switch load.Source {
	case ruleset.Meta:
		return w.meta(load.Key)
	case ruleset.Conntrack:
		return w.conntrack(load.Key)
	case ruleset.Payload:
		return w.payload(load.Key, int64(load.Offset), int64(load.Size))
	case ruleset.SourceAddrType, ruleset.DestAddrType:
		return word(w.addrType(load.Source == ruleset.DestAddrType))
	}
	return nil
}

func (w *walk) addrType(destination bool) int {
	if destination && w.Hook == nft.Input {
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
		return []byte(nft.Name(w.In.Name))
	case unix.NFT_META_OIFNAME:
		return []byte(nft.Name(w.Out.Name))
	case unix.NFT_META_IIF:
		return word(w.In.Index)
	case unix.NFT_META_OIF:
		return word(w.Out.Index)
	case unix.NFT_META_NFPROTO:
		return []byte{byte(w.Family())}
	case unix.NFT_META_L4PROTO:
		return []byte{w.Protocol}
	case unix.NFT_META_PKTTYPE:
		return []byte{unix.PACKET_HOST}
	case unix.NFT_META_MARK:
		return w.mark()
	}
	return nil
}

func (w *walk) conntrack(key uint32) []byte {
	switch {
	case key == unix.NFT_CT_STATE && w.Untracked:
		return word(stateUntracked)
	case key == unix.NFT_CT_STATE:
		return word(stateNew)
	case key == unix.NFT_CT_STATUS && w.Translated:
		return word(nft.StatusDNAT)
	case key == unix.NFT_CT_STATUS:
		return word(0)
	case key == unix.NFT_CT_MARK:
		return w.mark()
	}
	return nil
}

// payload knows addresses, protocol, ports and TCP flags.
func (w *walk) payload(base uint32, offset, size int64) []byte {
	addrs := append(w.From.AsSlice(), w.To.AsSlice()...)
	var known map[int64][]byte
	switch {
	case base == unix.NFT_PAYLOAD_TRANSPORT_HEADER:
		known = map[int64][]byte{
			0: binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, w.SourcePort), w.DestPort),
		}
		if w.Protocol == unix.IPPROTO_TCP {
			known[13] = []byte{tcpSYN}
		}
	case base != unix.NFT_PAYLOAD_NETWORK_HEADER:
	case w.From.Is4():
		known = map[int64][]byte{9: {w.Protocol}, 12: addrs}
	default:
		known = map[int64][]byte{6: {w.Protocol}, 8: addrs}
	}
	for start, data := range known {
		if offset >= start && offset+size <= start+int64(len(data)) {
			return data[offset-start:][:size]
		}
	}
	return nil
}
