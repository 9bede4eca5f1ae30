package hostfw

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

// Node is what the firewall has to let through.
type Node struct {
	// Overlay is the tunnel or the WireGuard device, and may be zero.
	Uplink, Overlay machine.Link
	// Permissive says that WireGuard carries pod traffic beside the overlay.
	Permissive bool
	// Port is the overlay's UDP port, or 0 if peers do not need it.
	Port uint16
	// Direct says that some peers' pod traffic may come on the uplink.
	Direct bool
	Self   Member
	// Peers are a few that stand for all.
	Peers []Member
	// PodRanges together hold every node's pod ranges.
	PodRanges []netip.Prefix
	// Proxies says that the Service proxy has rules on this node.
	Proxies bool
	// Egress says that other nodes' pods may leave the cluster through this node.
	Egress bool
	// HealthPorts are those at which load balancers check Services.
	HealthPorts []uint16
}

// Member is a node of the cluster.
type Member struct {
	Addrs []netip.Addr
	// Endpoint is its end of the overlay.
	Endpoint netip.Addr
	Ranges   []netip.Prefix
}

// describeNode needs wireGuard only with encryption, and then takes nil for no device.
func describeNode(network *plan.Network, wireGuard *plan.WireGuard, peers []Member) *Node {
	host := network.Host
	node := &Node{
		Uplink: host.Underlay, Peers: peers, PodRanges: podRanges(network),
		Direct: !network.OnlyEncrypted() && network.Mode != plan.ModeVXLAN && network.Neighbours > 0,
		Self: Member{
			Addrs: []netip.Addr{host.V4, host.V6}, Endpoint: host.TunnelSource, Ranges: network.Local.Serves,
		},
	}
	node.Permissive = network.Encryption == plan.EncryptionPermissive
	switch {
	case network.OnlyEncrypted():
		node.Overlay, node.Port = machine.Link{Name: owned.WireGuard}, network.WireGuardPort
		if wireGuard != nil {
			node.Overlay.Index = int(wireGuard.Link)
		}
	case network.Tunnel != 0:
		node.Overlay = machine.Link{Name: owned.Tunnel, Index: int(network.Tunnel)}
		if network.Mode != plan.ModeDirect {
			node.Port = network.VXLANPort
		}
	}
	return node
}

// podRanges prefers the cluster's range, where it is known, since that also holds the nodes yet to come.
func podRanges(network *plan.Network) (ranges []netip.Prefix) {
	for _, cover := range network.Covers {
		for _, r := range network.Local.PodsOnly {
			if r.Bits() < cover.Bits() && r.Contains(cover.Addr()) {
				cover = r
			}
		}
		ranges = append(ranges, cover)
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

// outermost returns the peers with the lowest and the highest pod range, which
// are the first to fall outside a rule that was written for a smaller cluster.
func outermost(peers []*plan.Peer) (members []Member) {
	routed := slices.DeleteFunc(slices.Clone(peers), func(p *plan.Peer) bool {
		return len(p.Ranges) == 0 || !p.Ranges[0].Routed
	})
	if len(routed) == 0 {
		return nil
	}
	byRange := func(a, b *plan.Peer) int { return a.Ranges[0].Prefix.Compare(b.Ranges[0].Prefix) }
	ends := []*plan.Peer{slices.MinFunc(routed, byRange), slices.MaxFunc(routed, byRange)}
	for _, p := range slices.Compact(ends) {
		members = append(members, Member{Addrs: p.Node.Addresses(), Endpoint: p.Endpoint, Ranges: p.RoutedRanges()})
	}
	return members
}
