package fastpath

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

// planned is the aspect of the plan that the fast path depends on.
type planned struct {
	host   *machine.Facts
	local  *plan.Local
	tunnel int32
}

func linksOf(network *plan.Network) planned {
	return planned{network.Host, network.Local, network.Tunnel}
}

// peerList identifies a list of peers, which is replaced and never changed.
type peerList struct {
	first  **plan.Peer
	length int
}

func peersOf(network *plan.Network) peerList {
	if len(network.Peers) == 0 {
		return peerList{}
	}
	return peerList{&network.Peers[0], len(network.Peers)}
}

// desired returns all that follows from the plan, and from the egress addresses. way may be nil.
func desired(network *plan.Network, way *feature.EgressWay) Desired {
	want := Desired{TunnelPort: network.VXLANPort}
	if network.Tunnel != 0 {
		want.Tunnel = owned.Tunnel
	}
	if way != nil && way.Tunnel != 0 {
		want.EgressTunnel, want.Held = owned.EgressTunnel, map[netip.Addr]MAC{}
		for _, a := range way.Held {
			want.Held[a] = egress.AddressMAC(a)
		}
	}
	if len(network.Self.Ranges) > 0 {
		want.Own = TunnelEnd{plan.TunnelMAC(network.Self.Ranges[0]), network.Host.TunnelSource}
	}
	if network.UsesWireGuard() {
		return want
	}
	want.Uplink = network.Host.Underlay.Name
	for _, peer := range network.Peers {
		tunnelled := false
		for _, r := range peer.Ranges {
			tunnelled = tunnelled || r.Reason.Path() == plan.Tunnelled
			if r.Routed && r.Reason.Path() == plan.Direct {
				want.DirectRanges = append(want.DirectRanges, r.Prefix)
			}
		}
		if tunnelled && peer.Endpoint.IsValid() {
			want.Peers = append(want.Peers, TunnelEnd{plan.TunnelMAC(peer.Ranges[0].Prefix), peer.Endpoint})
		}
	}
	return want
}
