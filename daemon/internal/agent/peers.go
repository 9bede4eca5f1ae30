package agent

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/attachment"
)

// planPeers plans every peer anew.
func (a *agent) planPeers() {
	peers := make(map[string]*plan.Peer, a.in.View.Len())
	a.covers = plan.Covers{}
	for _, r := range a.local.Serves {
		a.covers.Add(r)
	}
	for n := range a.in.View.Nodes() {
		if n.Name != a.cfg.NodeName {
			peers[n.Name] = a.in.Peer(a.local, n)
			a.cover(peers[n.Name])
		}
	}
	a.adopt(a.peers, peers)
	a.peers, a.inherited = peers, nil
}

func (a *agent) cover(peer *plan.Peer) (widened bool) {
	for _, r := range peer.Ranges {
		widened = r.Routed && a.covers.Add(r.Prefix) || widened
	}
	return widened
}

// syncPeers plans and writes only some peers, which are entangled with no
// other. It reports false if that turns out not to be enough.
func (a *agent) syncPeers(p *pass, names []string) (done bool) {
	old, next := map[string]*plan.Peer{}, map[string]*plan.Peer{}
	var oldPeers, nextPeers []*plan.Peer
	var oldRoutes, nextRoutes route.State
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if peer := a.peers[name]; peer != nil {
			old[name], oldPeers = peer, append(oldPeers, peer)
			oldRoutes.Add(a.in.PeerRoutes(a.local, peer, a.links))
		}
		if n := a.in.View.Node(name); n != nil {
			peer := a.in.Peer(a.local, n)
			if a.cover(peer) {
				return false
			}
			next[name], nextPeers = peer, append(nextPeers, peer)
			nextRoutes.Add(a.in.PeerRoutes(a.local, peer, a.links))
		}
	}
	if a.retry != 0 || a.routeRetry != 0 || a.firewall.Update(oldPeers, nextPeers) != nil {
		return false
	}
	a.adopt(old, next)
	for _, name := range names {
		if a.peers[name] = next[name]; next[name] == nil {
			delete(a.peers, name)
		}
	}
	if a.cfg.Encrypt && a.applyWireGuardPeers(p) != nil {
		return false
	}
	outcome := a.kernel.Update(oldRoutes, nextRoutes)
	a.noteRoutes(p, outcome)
	return len(outcome.Refused) == 0
}

// adopt tells the prober, the problem list and the log of changed peers.
func (a *agent) adopt(old, next map[string]*plan.Peer) {
	troubled := false
	for name, was := range old {
		for _, r := range was.Ranges {
			if r.Probed && !probes(next[name], r) {
				a.prober.Remove(r.Prefix)
			}
		}
		if a.onLink -= neighbours(was); next[name] == nil {
			a.problems.Set(problem.Source("peer " + name))
			slog.Info("peer removed", "node", name)
		}
	}
	for name, is := range next {
		was := old[name]
		for _, r := range is.Ranges {
			if r.Probed && !probes(was, r) {
				a.prober.Add(r.Prefix, r.Reason == plan.ProbesPass)
			}
		}
		if a.onLink += neighbours(is); len(is.Problems) > 0 || was != nil && len(was.Problems) > 0 {
			troubled = true
			a.problems.Set(problem.Source("peer "+name), is.Problems...)
		}
		if a.peers != nil && (was == nil || was.Endpoint != is.Endpoint || !slices.Equal(was.Ranges, is.Ranges)) {
			slog.Info("peer", "node", name, "paths", describe(is))
		}
	}
	if troubled {
		a.rankSelf()
	}
}

func probes(peer *plan.Peer, r plan.Range) bool {
	return peer != nil && slices.ContainsFunc(peer.Ranges, func(own plan.Range) bool {
		return own.Probed && own.Prefix == r.Prefix
	})
}

func neighbours(peer *plan.Peer) int {
	if slices.ContainsFunc(peer.Ranges, func(r plan.Range) bool { return r.Via.IsValid() }) {
		return 1
	}
	return 0
}

func describe(peer *plan.Peer) (paths []string) {
	for _, r := range peer.Ranges {
		if r.Routed {
			paths = append(paths, fmt.Sprintf("%s %s: %s", r.Prefix, r.Reason.Path(), r.Reason))
		}
	}
	return paths
}

func (a *agent) bindProbes() {
	var from []netip.Prefix
	if a.cfg.Mode == plan.ModeAuto && !a.cfg.Encrypt {
		from = a.local.Covered
	}
	err := a.prober.Bind(a.in.Host.Underlay.Index, from)
	if err != nil {
		err = fmt.Errorf("all peers stay tunnelled: %w", err)
	}
	a.report("probes", ProbesUnavailable, err)
}

func (a *agent) proven(r netip.Prefix) bool {
	proven, probed := a.prober.Proven(r)
	return proven || !probed && a.inherited[r]
}

func (a *agent) routed(r netip.Prefix) bool {
	if _, ok := a.inherited[r]; ok {
		return true
	}
	for other, n := range a.in.View.RangesOverlapping(r) {
		if peer := a.peers[n.Name]; other == r && peer != nil &&
			slices.ContainsFunc(peer.Ranges, func(p plan.Range) bool { return p.Prefix == r && p.Routed }) {
			return true
		}
	}
	return false
}

// inUse says that pods run in a range, or may be starting since it was announced.
func (a *agent) inUse(r netip.Prefix) bool {
	if announced := a.in.Self.Announcement; announced != nil && slices.Contains(announced.Ranges, r) {
		return true
	}
	records, _ := attachment.Running()
	return slices.ContainsFunc(records, func(pod attachment.Record) bool {
		return slices.ContainsFunc(pod.Addrs, r.Contains)
	})
}

// verdicts carries the ranges whose probes changed their verdict to the loop.
type verdicts struct {
	mu     sync.Mutex
	ranges []netip.Prefix
}

func (v *verdicts) add(r netip.Prefix) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ranges = append(v.ranges, r)
}

// take returns the names of the nodes that have those ranges.
func (v *verdicts) take(view *cluster.View) (names []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range v.ranges {
		for other, n := range view.RangesOverlapping(r) {
			if other == r {
				names = append(names, n.Name)
			}
		}
	}
	v.ranges = nil
	return names
}
