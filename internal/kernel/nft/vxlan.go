package nft

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// VXLAN matches the packets of one VXLAN network on a UDP port.
func VXLAN(port uint16, vni uint32) Rule {
	// The VNI has three bytes, and follows the UDP header and four bytes of flags.
	const vniOffset, vniSize = 12, 3
	return Join(L4Proto.Is(Proto(unix.IPPROTO_UDP)), DestPort.Is(Port(port)),
		Payload(expr.PayloadBaseTransportHeader, vniOffset, vniSize).Is(string(big(vni)[1:])))
}
