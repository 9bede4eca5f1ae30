package takeover

import (
	"net"
	"net/netip"

	"github.com/podway/podway/daemon/internal/kernel/neighbour"
)

// Neighbour discovery, from RFC 4861.
const (
	solicitation, advertisement = 135, 136
	// The flags of an advertisement.
	fromRouter, solicited, override = 0x80, 0x40, 0x20
	targetMACOption                 = 2
)

// advertise tells the pod behind a link that some addresses now have this MAC. It updates only the entries it has.
func advertise(link int, mac net.HardwareAddr, addrs []netip.Addr) error {
	frames := make([]neighbour.Frame, len(addrs))
	for i, addr := range addrs {
		frames[i] = neighbour.RouterAnnouncement(addr, mac)
	}
	return neighbour.Send(link, frames)
}
