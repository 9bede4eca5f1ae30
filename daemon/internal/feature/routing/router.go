package routing

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/feature/routing/settings"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// router is the part. It decides how much of the plan a pass has to make again.
type router struct {
	*Feature

	kernel   *route.Kernel
	devices  device.Links
	settings *settings.Settings
	firewall firewall.Firewall
	probes   probes

	// hostChanged says that links, addresses or settings have to be looked at.
	hostChanged        atomic.Bool
	syncs, failedSyncs atomic.Uint64
	// shown is the plan as of the last pass that has ended, so that the status is never ahead of the kernel.
	shown atomic.Pointer[plan.Network]

	in    plan.Input
	local *plan.Local // nil until the first plan
	peers peers
	// The kernel was last made to match the plan with these.
	links       route.Links
	reversePath machine.ReversePath
	wireGuard   *plan.WireGuard
	// matches says that the last whole pass went through, so that later ones may write only a difference.
	matches bool
	faults  faults
}

// faults stand until the step that found them runs again.
type faults struct{ self, host, tunnel, routes, probes []problem.Problem }

func fault(kind problem.Kind, err error) []problem.Problem {
	if err == nil {
		return nil
	}
	return []problem.Problem{problem.New(kind, "%v", err)}
}

// errWaiting ends a pass that lacks an input.
var errWaiting = errors.New("waiting")

func newRouter(f *Feature) (*router, error) {
	node := f.Node
	devices, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return nil, err
	}
	kernel, err := route.Open()
	if err != nil {
		return nil, err
	}
	return &router{
		Feature: f, kernel: kernel, devices: devices, firewall: firewall.New(),
		settings: settings.Open(node.Folders.Sysctls, node.Folders.Data),
		in:       plan.Input{Settings: node.Settings, RoutedTo: map[netip.Prefix]string{}},
	}, nil
}

// Sync does the least that the changes call for.
func (r *router) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	var result reconcile.Result
	err := r.sync(&result, full)
	if errors.Is(err, errWaiting) {
		result.Waiting, err = true, nil
	}
	if err != nil {
		r.failedSyncs.Add(1)
	}
	r.shown.Store(r.Network.Get())
	f := r.faults
	result.Retry = len(f.host)+len(f.tunnel)+len(f.routes)+len(f.probes) > 0
	result.Problems = slices.Concat(f.self, f.host, f.tunnel, f.routes, f.probes, r.peers.problems())
	if r.local != nil {
		result.Problems = append(result.Problems, r.local.Problems...)
	}
	return result, err
}

func (r *router) sync(result *reconcile.Result, full bool) error {
	view, changes := r.Node.Feed.Drain(r.in.View)
	if view == nil {
		return errWaiting // nothing is removed on a partial view
	}
	r.publishNodes(view, changes.Nodes)
	r.in.View = view
	foreignChanged, err := r.followTakeOver()
	if err != nil {
		return err
	}
	dirty := changes.Nodes
	for _, path := range r.probes.all() {
		dirty = append(dirty, path.takeVerdicts(&r.in)...)
	}
	held := *r.HeldRanges.Get()
	broad := changes.Broad || r.contestChanged() || foreignChanged || !maps.Equal(held, r.in.Held)
	broad = broad || r.in.Lends(changes.Inherited)
	r.in.Held = held
	result.Planned = broad || len(dirty) > 0 || !r.matches

	whole := broad || !r.matches || r.selfChanged(dirty) || r.WireGuard.Get() != r.wireGuard
	if hostChanged := r.hostChanged.Swap(false); hostChanged && !whole && !full {
		whole = r.syncHost(result)
	}
	if !whole && !full && len(dirty) == 0 {
		return nil
	}
	r.syncs.Add(1)
	if !whole && len(dirty) > 0 {
		enough := r.syncPeers(result, dirty)
		if enough && !full {
			return nil
		}
		if enough {
			// The plan is carried out, so what the comparison still has to write is a repair.
			result.Planned, result.Wrote = false, nil
		}
	}
	return r.syncAll(result)
}

func (r *router) selfChanged(dirty []string) bool {
	// The view's index cannot relate peers to a node that it has lost.
	lost := r.in.View.Node(r.Node.NodeName) != r.in.Self
	return slices.Contains(dirty, r.Node.NodeName) || len(dirty) > 0 && lost
}

func (r *router) publishNodes(view *cluster.View, changed []string) {
	switch last := r.Nodes.Get(); {
	case last == nil:
		r.Nodes.Set(new(cluster.NewList(slices.Collect(view.Nodes()))))
	case len(changed) > 0:
		r.Nodes.Set(new(last.With(changed, view.Node)))
	}
}

func (r *router) publishNetwork() {
	r.Network.Set(&plan.Network{
		Settings: r.in.Settings, Self: r.in.Self, Host: r.in.Host, Local: r.local, Tunnel: r.links.Tunnel,
		Peers: r.peers.list, Covers: r.peers.covers.Sorted(), Neighbours: r.peers.neighbours,
	})
}
