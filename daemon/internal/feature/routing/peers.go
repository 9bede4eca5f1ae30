package routing

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// peers is the plan for the other nodes, and what follows from all of them together.
type peers struct {
	list   cluster.List[*plan.Peer]
	covers plan.Covers
	// neighbours counts those that are reached by a next hop on the uplink.
	neighbours int
	// detours counts those that are not plain neighbours. See needsDetour.
	detours int
	// troubled holds those with a problem.
	troubled map[*plan.Peer]bool
}

func (p *peers) problems() (all []problem.Problem) {
	for peer := range p.troubled {
		all = append(all, peer.Problems...)
	}
	return all
}

func (p *peers) cover(peer *plan.Peer) (widened bool) {
	for _, r := range peer.RoutedRanges() {
		if p.covers.Add(r) {
			widened = true
		}
	}
	return widened
}

// inheritPaths learns what an earlier daemon routed and how, so that a restart changes no path.
func (r *router) inheritPaths() error {
	state, err := r.kernel.Read(0)
	r.in.Routed = plan.Ranges{}
	r.inheritOwners(state.Routes)
	wireGuard, _ := r.devices.Find(owned.WireGuard)
	for _, old := range state.Routes {
		if old.Table != route.MainTable || old.Kind != route.Unicast {
			continue
		}
		r.in.Routed[old.Dst] = true
		if int(old.Link) == r.in.Host.Underlay.Index {
			r.in.Proven[old.Dst] = true
		}
		if wireGuard != nil && int(old.Link) == wireGuard.Attrs().Index {
			r.in.ProvenEncrypted[old.Dst] = true
		}
	}
	return err
}

func (r *router) planAllPeers() {
	first := r.peers.covers == nil
	r.rememberOwners()
	r.peers.covers = plan.Covers{}
	for _, own := range r.local.Sources() {
		r.peers.covers.Add(own)
	}
	next := make([]*plan.Peer, 0, r.in.View.Len())
	for n := range r.in.View.Nodes() {
		if n.Name != r.Node.NodeName {
			peer := r.in.Peer(r.local, n)
			r.peers.cover(peer)
			next = append(next, peer)
		}
	}
	old := r.peers.list
	r.peers.list = cluster.NewList(next)
	if first {
		// What was inherited has served; from now on it follows the peers.
		clear(r.in.Routed)
		for _, path := range r.probes.all() {
			path.forgetOthers(next)
		}
		r.peers.troubled = map[*plan.Peer]bool{}
	} else {
		logChanges(old, r.peers.list)
	}
	r.replacePeers(old, r.peers.list)
	r.peers.detours = r.countDetours(r.peers.list)
}

// syncPeers plans and writes only some peers, which share nothing with any
// other. It reports false if that turns out not to be enough.
func (r *router) syncPeers(result *reconcile.Result, names []string) (enough bool) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	wanted := r.wantedRoutes()
	var old, next cluster.List[*plan.Peer]
	var oldRoutes, nextRoutes route.State
	for _, name := range names {
		if peer := r.peers.list.Find(name); peer != nil {
			old = append(old, peer)
			oldRoutes.Add(wanted.ofPeer(peer))
		}
		n := r.in.View.Node(name)
		if n == nil {
			continue
		}
		peer := r.in.Peer(r.local, n)
		if widened := r.peers.cover(peer); widened {
			return false
		}
		next = append(next, peer)
		nextRoutes.Add(wanted.ofPeer(peer))
	}
	// The rules for detours come before the first one's routes, and go after the last one's.
	hadDetours := r.usesDetours()
	if !hadDetours && r.countDetours(next) > 0 {
		return false
	}
	if err := r.firewall.Update(old, next); err != nil {
		return false
	}
	logChanges(old, next)
	r.replacePeers(old, next)
	r.peers.detours += r.countDetours(next) - r.countDetours(old)
	r.peers.list = r.peers.list.With(names, next.Find)
	r.publishNetwork()
	outcome := r.kernel.Update(oldRoutes, nextRoutes)
	noteRoutes(result, outcome)
	return len(outcome.Refused) == 0 && r.usesDetours() == hadDetours
}

// replacePeers keeps up all that follows from the peers.
func (r *router) replacePeers(old, next cluster.List[*plan.Peer]) {
	r.warnOfReroute(old, next)
	for _, peer := range old {
		delete(r.peers.troubled, peer)
		if isNeighbour(peer) {
			r.peers.neighbours--
		}
		for _, gone := range peer.RoutedRanges() {
			delete(r.in.Routed, gone)
			delete(r.in.RoutedTo, gone)
		}
	}
	for _, peer := range next {
		if len(peer.Problems) > 0 {
			r.peers.troubled[peer] = true
		}
		if isNeighbour(peer) {
			r.peers.neighbours++
		}
		for _, routed := range peer.RoutedRanges() {
			r.in.Routed[routed] = true
			if _, extra := peer.Node.Extra(routed); extra {
				r.in.RoutedTo[routed] = peer.Node.Name
			}
		}
	}
	for _, path := range r.probes.all() {
		path.replacePeers(old, next)
	}
}

func isNeighbour(peer *plan.Peer) bool {
	return slices.ContainsFunc(peer.Ranges, func(r plan.Range) bool { return r.Via.IsValid() })
}

func logChanges(old, next cluster.List[*plan.Peer]) {
	for _, was := range old {
		if next.Find(was.Node.Name) == nil {
			slog.Info("peer removed", "node", was.Node.Name)
		}
	}
	for _, is := range next {
		was, ranges := old.Find(is.Node.Name), ownRanges(is)
		if was != nil && was.Endpoint == is.Endpoint && slices.Equal(ownRanges(was), ranges) {
			continue
		}
		var paths []string
		for _, r := range ranges {
			if r.Routed {
				paths = append(paths, fmt.Sprintf("%s %s: %s", r.Prefix, r.Reason.Path(), r.Reason))
			}
		}
		slog.Info("peer", "node", is.Node.Name, "paths", paths)
	}
}

// ownRanges leaves out those that a peer has inherited. It may have thousands, and they change with its pods.
func ownRanges(peer *plan.Peer) []plan.Range {
	return slices.DeleteFunc(slices.Clone(peer.Ranges), func(r plan.Range) bool {
		return !slices.Contains(peer.Node.AllRanges(), r.Prefix)
	})
}
