package plan

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
)

// Network is the whole plan at one moment, as routing hands it to the other
// features. It is never changed once made. Self, Host and Local stay the same
// pointers for as long as they mean the same.
type Network struct {
	Settings
	Self  *cluster.Node
	Host  *machine.Facts
	Local *Local
	Peers cluster.List[*Peer]
	// Covers are a few prefixes, in order, that together hold all routed pod ranges.
	Covers []netip.Prefix
	// Neighbours counts the peers that are reached by a next hop on the uplink.
	Neighbours int
	// Tunnel is the index of the VXLAN device, or 0 if there is none.
	Tunnel int32
}

// NodeName returns the peer's name.
func (p *Peer) NodeName() string { return p.Node.Name }

// RoutedRanges returns the peer's pod ranges that are not refused.
func (p *Peer) RoutedRanges() (ranges []netip.Prefix) {
	for _, r := range p.Ranges {
		if r.Routed {
			ranges = append(ranges, r.Prefix)
		}
	}
	return ranges
}

// WireGuard is the outcome of setting up the WireGuard device.
type WireGuard struct {
	// Link is the device's index, or 0 if it could not be made.
	Link int32
}
