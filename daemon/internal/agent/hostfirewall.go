package agent

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/hostfw"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/owned"
)

type hostFirewall struct {
	keeper hostfw.Keeper
	peers  []hostfw.Member
}

func (a *agent) startHostFirewall(ctx context.Context) {
	k := &a.hostFirewall.keeper
	k.Problems, k.Delay = a.problems, a.fight.delay
	k.Repaired = func(what string) {
		a.fight.record([]string{what})
		a.queue.add(clusterChanged, 0) // a pass reports a fight
	}
	k.Start(ctx)
}

func (a *agent) tellHostFirewall(whole bool) {
	if a.local == nil {
		return
	}
	if whole || len(a.hostFirewall.peers) == 0 {
		a.hostFirewall.peers = outermost(a.peers)
	}
	facts := a.in.Host
	node := hostfw.Node{
		Underlay: facts.Underlay, Peers: a.hostFirewall.peers, Direct: !a.cfg.Encrypt &&
			a.cfg.Mode != plan.ModeVXLAN && a.onLink > 0,
		Self: hostfw.Member{
			Addrs: []netip.Addr{facts.V4, facts.V6}, Endpoint: facts.TunnelSource, Ranges: a.local.Serves,
		},
	}
	if a.cfg.Encrypt {
		node.Overlay, node.Port = host.Link{Name: owned.WireGuard, Index: int(a.links.WireGuard)}, a.cfg.WireGuardPort
	} else if !a.in.NoTunnel {
		if node.Overlay = (host.Link{Name: owned.Tunnel, Index: int(a.links.Tunnel)}); a.cfg.Mode != plan.ModeDirect {
			node.Port = a.cfg.VXLANPort
		}
	}
	// The cluster's range, where it is known, also holds the nodes yet to come.
	clusterRanges := a.in.PodsOnly(a.local)
	for cover := range maps.Values(a.covers) {
		for _, r := range clusterRanges {
			if r.Bits() < cover.Bits() && r.Contains(cover.Addr()) {
				cover = r
			}
		}
		node.PodRanges = append(node.PodRanges, cover)
	}
	slices.SortFunc(node.PodRanges, netip.Prefix.Compare)
	node.PodRanges = slices.Compact(node.PodRanges)
	a.hostFirewall.keeper.Set(node)
}

// outermost returns the peers with the lowest and the highest pod range, which
// are the first to fall outside a rule that was written for a smaller cluster.
func outermost(peers map[string]*plan.Peer) (members []hostfw.Member) {
	var low, high *plan.Peer
	for _, p := range peers {
		if len(p.Ranges) == 0 || !p.Ranges[0].Routed {
			continue
		}
		if low == nil || p.Ranges[0].Prefix.Compare(low.Ranges[0].Prefix) < 0 {
			low = p
		}
		if high == nil || p.Ranges[0].Prefix.Compare(high.Ranges[0].Prefix) > 0 {
			high = p
		}
	}
	if low == nil {
		return nil
	}
	for _, p := range slices.Compact([]*plan.Peer{low, high}) {
		m := hostfw.Member{Addrs: p.Node.Addresses(), Endpoint: p.Endpoint}
		for _, r := range p.Ranges {
			if r.Routed {
				m.Ranges = append(m.Ranges, r.Prefix)
			}
		}
		members = append(members, m)
	}
	return members
}
