package nft

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// HoldSegments drops a TCP segment that comes in the moment when its conntrack entry is being made again. The
// segment would get another translation, or none, and be answered with a reset.
func HoldSegments() Rule {
	const flagsAt, syn = 13, 0x02
	noSYN := Payload(expr.PayloadBaseTransportHeader, flagsAt, 1).bitwise([]byte{syn}, []byte{0}).Is("\x00")
	return Join(ConnState.HasAny(expr.CtStateBitNEW|expr.CtStateBitINVALID), L4Proto.Is(Proto(unix.IPPROTO_TCP)),
		noSYN, Drop(), Comment("its conntrack entry is being made again"))
}
