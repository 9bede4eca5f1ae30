package routing

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
)

func (r *router) describe(s *status.Node) {
	s.Mode, s.VXLANPort = string(r.Node.Mode), r.Node.VXLANPort
	s.Masquerade, s.NoMasquerade = r.masquerade.Enabled, r.masquerade.Except
	// Failures first, so that they never outnumber the passes.
	s.Counters.FailedSyncs = r.failedSyncs.Load()
	s.Counters.Syncs = r.syncs.Load()
	network := r.shown.Load()
	if network == nil {
		return
	}
	host, local := network.Host, network.Local
	s.Underlay = status.Underlay{Link: host.Underlay.Name, MTU: host.MTU, Addresses: []netip.Addr{}}
	for _, addr := range []netip.Addr{host.V4, host.V6} {
		if addr.IsValid() {
			s.Underlay.Addresses = append(s.Underlay.Addresses, addr)
		}
	}
	s.MTU, s.Refusal = local.PodMTU, local.Refusal
	s.NoMasquerade = slices.Concat(s.NoMasquerade, local.PodsOnly)
	for _, service := range local.ServiceRanges {
		s.Services = append(s.Services, status.ServiceRange(service))
	}
	for _, peer := range network.Peers {
		if len(peer.Ranges) > 0 {
			s.Peers[describeRange(peer.Ranges[0]).Path]++
		}
	}
}

func describeRange(r plan.Range) status.PeerRange {
	if !r.Routed {
		r.Reason = plan.RangeTaken
	}
	return status.PeerRange{
		Range: r.Prefix, Routed: r.Routed, Path: status.Path(r.Reason.Path()), Reason: r.Reason.String(),
	}
}

func (r *router) describePeers(peers []status.Peer) {
	network := r.shown.Load()
	if network == nil {
		return
	}
	for i := range peers {
		s := &peers[i]
		peer := network.Peers.Find(s.Name)
		if peer == nil {
			continue
		}
		s.Announced, s.Endpoint = peer.Node.Announced, peer.Endpoint
		s.Addresses = append(s.Addresses, peer.Addresses...)
		for _, one := range peer.Ranges {
			s.Ranges = append(s.Ranges, describeRange(one))
		}
	}
}
