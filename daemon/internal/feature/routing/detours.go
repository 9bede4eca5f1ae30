package routing

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
)

// A detour is any way to a peer, or to one of its addresses, but the plain one across the uplink's subnet.
// The tunnel is one. Detours take routing rules and netfilter hooks that cost every packet, so a
// node has those only while it needs them.

// usesDetours also counts another program's routing rule, which could lead a pod's packets for a peer astray.
func (r *router) usesDetours() bool {
	return r.peers.detours > 0 || r.in.Host.HasOtherRules || r.in.UsesWireGuard() || r.in.Foreign != nil
}

func (r *router) countDetours(peers []*plan.Peer) (count int) {
	for _, peer := range peers {
		if needsDetour(r.in.Host, peer) {
			count++
		}
	}
	return count
}

func needsDetour(host *machine.Facts, peer *plan.Peer) bool {
	notDirect := func(r plan.Range) bool { return r.Reason.Path() != plan.Direct }
	notNextHop := func(a netip.Addr) bool { return a != peer.RangeOf(a.Is6()).Via || !host.OnLink(a) }
	farEndpoint := peer.Endpoint.IsValid() && !host.OnLink(peer.Endpoint)
	return farEndpoint || slices.ContainsFunc(peer.Ranges, notDirect) || slices.ContainsFunc(peer.Addresses, notNextHop)
}
