// Package ranges takes a node's extra pod ranges into use and out of it again, and
// tells the controller when the node runs short. Routing decides which ranges are
// good, and routes them. This package writes only files and the node's announcement.
package ranges

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Failed  problem.Kind = "ExtraRangesFailed"
	Waiting problem.Kind = "ExtraRangeWaits"
)

const (
	// headStart is for peers to route a range, and for a rival's claim to show, before a pod starts in it.
	headStart = time.Second
	// lastADD is how long after a range was closed an ADD that saw it open may still lease from it.
	lastADD = 3 * time.Second
	// recheck is for a lease that ends with no event from the kernel.
	recheck = 5 * time.Second
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node    *feature.Node
	Network *wake.Value[plan.Network]
	Routed  *wake.Latch
}

// Outputs are what other features may read.
type Outputs struct {
	// HeldRanges are this node's extra ranges that may have pods. It is set before any part runs.
	HeldRanges *wake.Value[plan.Ranges]
}

// Feature is the use of extra ranges. It does nothing on a node that knows no cluster CIDR.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{HeldRanges: new(wake.Value[plan.Ranges])}}
}

// Start tells routing which ranges may have pods, and adds the part.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	held, err := readHeld(node.Folders.Data)
	if err != nil {
		return err
	}
	f.HeldRanges.Set(&held)
	p := &part{Feature: f, store: attachment.Open(node.Folders.Data), since: map[netip.Prefix]phase{}}
	runner := node.AddBeforePods(reconcile.Spec{
		Name: "extra ranges", Failure: Failed, Gather: kernelwatch.PodGather, After: []*wake.Latch{f.Routed},
	}, p)
	f.Network.OnChange(runner.Wake)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) {
		if network := f.Network.Get(); network != nil && len(network.Local.ClusterCIDRs) > 0 {
			runner.Disturbed()
		}
	})
	node.Status.AddNode(p.describe)
	return nil
}

// Remove takes away the list of ranges that may have pods.
func Remove(folders feature.Folders) ([]string, error) {
	return feature.RemoveFiles(heldFile(folders.Data).Path)
}

type part struct {
	*Feature
	store *attachment.Store
	since map[netip.Prefix]phase
	// open is what the plugin was last told, or nil.
	open wake.Value[[]netip.Prefix]
}

// phase is since when a range has been announced and waiting to open, or closed and waiting to be let go.
type phase struct {
	closing bool
	began   time.Time
}

// Sync opens, closes and lets go of ranges, in an order that a crash at any point leaves safe.
func (p *part) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	network, held := p.Network.Get(), *p.HeldRanges.Get()
	result := reconcile.Result{Planned: true}
	if len(network.Local.ClusterCIDRs)+len(held) == 0 && !full {
		return result, nil
	}
	usage := map[netip.Prefix]attachment.Usage{}
	for _, r := range slices.Concat(network.Local.Serves, slices.Collect(maps.Keys(held))) {
		var err error
		usage[r], err = p.store.Usage(owned.Network, r)
		if err != nil {
			return result, fmt.Errorf("counting the leases in %s: %w", r, err)
		}
	}
	open := p.chooseOpen(&result, network, held)
	next := p.stillHeld(&result, network, held, usage)
	for _, r := range open {
		next[r] = true
	}
	if !maps.Equal(next, held) {
		if err := writeHeld(p.Node.Folders.Data, next); err != nil {
			return result, err
		}
		result.Note(true, heldFile(p.Node.Folders.Data).Path)
		p.HeldRanges.Set(&next)
	}
	if err := p.tellPlugin(&result, open); err != nil {
		return result, err
	}
	if p.Node.Publisher != nil && len(network.Local.ClusterCIDRs) > 0 {
		p.Node.Publisher.SetDemand(demand(network, usage))
	}
	if len(next) > 0 && result.Again == 0 {
		result.Again = recheck
	}
	return result, nil
}

func (p *part) tellPlugin(result *reconcile.Result, open []netip.Prefix) error {
	if last := p.open.Get(); last != nil && slices.Equal(*last, open) {
		return nil
	}
	written, err := p.Node.State.Update(func(s *nodestate.State) { s.ExtraRanges = open })
	if err != nil {
		return fmt.Errorf("telling the plugin of the node's extra ranges: %w", err)
	}
	if written {
		slog.Info("extra ranges", "open", open)
	}
	result.Note(written, p.Node.State.Path())
	p.open.Set(&open)
	return nil
}

// chooseOpen returns the ranges in which new pods may start.
func (p *part) chooseOpen(result *reconcile.Result, network *plan.Network, held plan.Ranges) (open []netip.Prefix) {
	maps.DeleteFunc(p.since, func(r netip.Prefix, ph phase) bool {
		return ph.closing == slices.Contains(network.Local.Offered, r) || ph.closing && !held[r]
	})
	var blockers []string
	for _, r := range network.Local.Offered {
		if i := slices.IndexFunc(network.Peers, func(peer *plan.Peer) bool { return !peer.Routes(r) }); i >= 0 {
			blockers = append(blockers, network.Peers[i].Node.Name)
			delete(p.since, r) // the last peer gets its head start too
			continue
		}
		last := p.open.Get()
		wasOpen := last == nil && held[r] || last != nil && slices.Contains(*last, r)
		if wasOpen || announced(network.Self, r) && p.waited(result, r, phase{}, headStart) {
			open = append(open, r)
		}
	}
	if len(blockers) > 0 {
		result.Problems = append(result.Problems, problem.New(Waiting, "no pod starts in an extra range that node %s "+
			"would not route: it runs another network, or lacks the --cluster-cidr that holds this range; "+
			"move it to Podway, or give it that flag", blockers[0]))
	}
	return open
}

func announced(self *cluster.Node, r netip.Prefix) bool {
	e, _ := self.Extra(r)
	return e.Served || self.FromFile
}

// stillHeld leaves out the ranges that are no longer offered, and whose last pod is gone.
func (p *part) stillHeld(
	result *reconcile.Result, network *plan.Network, held plan.Ranges, usage map[netip.Prefix]attachment.Usage,
) plan.Ranges {
	next := plan.Ranges{}
	for r := range held {
		offered := slices.Contains(network.Local.Offered, r)
		if offered || !p.waited(result, r, phase{closing: true}, lastADD) || usage[r].Used > 0 {
			next[r] = true
		}
	}
	return next
}

// waited reports whether a range has been in a phase for some time, and otherwise asks for a pass by then.
func (p *part) waited(result *reconcile.Result, r netip.Prefix, ph phase, wait time.Duration) bool {
	if _, known := p.since[r]; !known {
		ph.began = time.Now()
		p.since[r] = ph
	}
	left := wait - time.Since(p.since[r].began)
	if left > 0 && (result.Again == 0 || left < result.Again) {
		result.Again = left
	}
	return left <= 0
}

func (p *part) describe(s *status.Node) {
	network, open := p.Network.Get(), p.open.Get()
	if network == nil {
		return
	}
	s.ClusterCIDRs = network.Local.ClusterCIDRs
	add := func(r netip.Prefix) {
		usage, _ := p.store.Usage(owned.Network, r) // a store that cannot be read is a problem already
		extra := !slices.Contains(network.Self.Ranges, r)
		s.Ranges = append(s.Ranges, status.Range{
			Range: r, Served: slices.Contains(network.Local.Serves, r), Used: usage.Used, Free: usage.Free,
			Extra: extra, Closed: extra && (open == nil || !slices.Contains(*open, r)),
		})
	}
	for _, r := range slices.Concat(network.Self.Ranges, network.Local.Extra) {
		add(r)
	}
}
