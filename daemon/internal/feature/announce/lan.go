package announce

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/reconcile"
)

// storeEvery is the shortest time between two writes of the stored state.
const storeEvery = 500 * time.Millisecond

// lanPart runs an election on each link whose subnet holds addresses.
type lanPart struct {
	*Feature
	runner *reconcile.Runner
	links  *lan.Links
	taken  atomic.Uint64
	// changes grows whenever an address may have got another holder.
	changes atomic.Uint64

	// mu keeps stop and Sync apart.
	mu      sync.Mutex
	stopped bool
	// view is the last that the elections were given.
	view    *balancer.View
	openErr error

	store *store
	// before is the last daemon's state, until the segments have been opened with it.
	before   stored
	unsaved  bool
	savedAt  time.Time
	storeErr error
}

// Sync moves each link's election on. It returns no error, since a back-off would hold up the elections.
func (p *lanPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	view := p.Balancer.Get()
	if view == nil || p.stopped {
		return reconcile.Result{Waiting: true}, nil
	}
	if full || p.view == nil {
		p.openErr = p.openSegments()
	}
	outdated := view != p.view
	p.view, p.unsaved = view, p.unsaved || outdated
	result := reconcile.Result{Retry: p.openErr != nil}
	if len(view.Addresses) > 0 && len(p.links.Segments()) > 0 {
		result.Again = election.BeatEvery
	}
	outcome, err := p.links.Step(outdated, p.inputs)
	result.Report(Failed, err)
	p.taken.Add(uint64(outcome.Taken))
	if outcome.Changed {
		p.unsaved = true
		p.changes.Add(1)
	}
	if outcome.Busy {
		result.Again = election.Tick
	}
	if p.unsaved && time.Since(p.savedAt) >= storeEvery || full && p.storeErr != nil {
		p.save()
	}
	if p.unsaved && result.Again == 0 {
		result.Again = storeEvery
	}
	result.Report(Failed, errors.Join(p.openErr, p.storeErr))
	return result, nil
}

func (p *lanPart) save() {
	p.storeErr = p.store.write(stored{View: p.view, Links: p.links.Stored()})
	p.unsaved, p.savedAt = false, time.Now()
}

func (p *lanPart) openSegments() error {
	places, subnets, err := lan.FindPlaces(p.BalancerRanges)
	if err != nil {
		return err
	}
	p.Node.Publisher.SetBalancerSubnets(subnets)
	closed, err := p.links.Open(places, func(place lan.Place) election.Snapshot {
		held := maps.Clone(p.before.held)
		maps.DeleteFunc(held, func(a netip.Addr, _ int64) bool { return !place.Holds(a) })
		return election.Snapshot{Held: held, Peers: p.before.Links[place.Link.Name].Peers}
	})
	p.before, p.unsaved = stored{}, p.unsaved || closed
	p.changes.Add(1)
	_, removeErr := removeAnswers()
	return errors.Join(err, removeErr)
}

func (p *lanPart) inputs(place lan.Place) election.Inputs {
	view := p.view
	inputs := election.Inputs{Addresses: map[netip.Addr]time.Time{}, MayHold: view.CanServe, Health: view.Health}
	for a, address := range view.Addresses {
		if place.Holds(a) {
			inputs.Addresses[a] = address.Changed
		}
	}
	for _, m := range view.Members {
		if m.Name == view.Self || !slices.ContainsFunc(place.Subnets, func(own netip.Prefix) bool {
			return slices.ContainsFunc(m.Subnets, own.Overlaps)
		}) {
			continue
		}
		if m.Election == 0 {
			inputs.Unversioned = append(inputs.Unversioned, m.Name)
		}
		if !m.NotReady {
			inputs.Nodes = append(inputs.Nodes, m.Name)
		}
	}
	return inputs
}

// stop tells the other nodes that this daemon ends in good order, so that they leave it its addresses.
func (p *lanPart) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	if p.view == nil {
		return
	}
	p.links.SayGoodbye()
	p.save()
	stored := p.links.Stored()
	for _, segment := range p.links.Segments() {
		held := slices.Collect(maps.Keys(stored[segment.Link.Name].Held))
		held = slices.DeleteFunc(held, netip.Addr.Is6)
		if len(held) == 0 || len(p.inputs(segment.Place).Nodes) > 0 {
			continue
		}
		if err := leaveAnswers(segment.Link, held); err != nil {
			slog.Warn("new clients get no answer until the daemon is back", "link", segment.Link.Name, "error", err)
		}
	}
}
