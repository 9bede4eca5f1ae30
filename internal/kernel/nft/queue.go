package nft

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

// Queue hands the packet to whoever listens to a queue, and accepts it if nobody does.
// It is iptables' target, which more kernels have than nftables' own statement.
func Queue(number uint16) Rule {
	const revision, queues, bypass = 3, 1, 1
	var info xt.Unknown
	for _, field := range []uint16{number, queues, bypass, 0} { // struct xt_NFQ_info_v3, and padding
		info = binary.NativeEndian.AppendUint16(info, field)
	}
	return Rule{&expr.Target{Name: "NFQUEUE", Rev: revision, Info: &info}}
}

// FromNoLink matches a packet that this host has made.
func FromNoLink() Rule { return meta(expr.MetaKeyIIF, 4).Is(Number(0)) }
