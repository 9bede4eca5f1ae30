package egress

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/lan"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/reconcile"
)

const (
	// keepOnLAN is how long a holder whose daemon is away keeps its addresses while its kernel answers.
	keepOnLAN = 10 * time.Minute
	// storeEvery is the shortest time between two writes of the memory.
	storeEvery = 500 * time.Millisecond
)

// holders names the holder of each address that has one.
type holders map[netip.Addr]string

// of returns a node's addresses, in order.
func (h holders) of(node string) (addrs []netip.Addr) {
	for a, holder := range h {
		if holder == node {
			addrs = append(addrs, a)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// holdersPart finds the holders. It takes part in the elections for the addresses that this node could hold, and
// hears of the others from their holders.
type holdersPart struct {
	*Feature
	wake func()

	// mu keeps Sync, stop and the arriving messages apart.
	mu      sync.Mutex
	stopped bool
	// given and health are what the elections were last given.
	given   *model.View
	health  election.Health
	links   *lan.Links
	openErr error
	routed  routedElection
	courier courier
	news    news

	// before is the last daemon's, until the elections have been opened with it.
	before   memory
	unsaved  bool
	savedAt  time.Time
	storeErr error
	// savedTopology may be a while behind, since in a large cluster it changes often and takes long to write.
	savedTopology   *model.Topology
	topologySavedAt time.Time
	topologyErr     error
}

func newHoldersPart(f *Feature, before memory) *holdersPart {
	p := &holdersPart{Feature: f, before: before, news: newNews(before.Holders)}
	p.routed = routedElection{before: before.Routed, mu: &p.mu, sessionUp: f.SessionUp, started: time.Now()}
	return p
}

// Sync moves the elections on. It returns no error, since a back-off would hold them up.
func (p *holdersPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	view, now := p.view.Get(), time.Now()
	if view == nil || p.stopped {
		return reconcile.Result{Waiting: true}, nil
	}
	if full || p.given == nil {
		p.openErr = p.openLinks()
	}
	health := p.healthIn(view)
	outdated := view != p.given || health != p.health
	p.given, p.health = view, health
	courierErr := p.courier.follow(view, p.path.Get(), p.heard)

	onLAN, lanErr := p.links.Step(outdated, p.inputsOn)
	routed, routedErr := p.routed.step(view, health, &p.courier, now)
	p.unsaved = p.unsaved || onLAN.Changed || routed.Changed
	current := p.decide(now)
	p.publish(current)
	defended := onLAN.Announced+len(routed.Announce) > 0
	p.news.tell(view, current.of(p.Node.NodeName), defended, &p.courier, now)
	p.news.ask(view, p.isElector, &p.courier, now)

	if view.Topology == nil || p.savedTopology == nil || now.Sub(p.topologySavedAt) >= period(view) {
		p.saveTopology()
	}
	if p.unsaved && now.Sub(p.savedAt) >= storeEvery || full && p.storeErr != nil {
		p.save()
	}
	result := reconcile.Result{Retry: p.openErr != nil}
	switch {
	case onLAN.Busy || routed.Busy:
		result.Again = election.Tick
	case len(view.Addresses) > 0 || p.unsaved || onLAN.Changed:
		result.Again = election.BeatEvery
	}
	result.Report(Failed, errors.Join(p.openErr, courierErr, lanErr, routedErr, p.storeErr, p.topologyErr))
	return result, nil
}

func (p *holdersPart) openLinks() error {
	places, _, err := lan.FindPlaces(p.Ranges)
	if err != nil {
		return err
	}
	closed, err := p.links.Open(places, func(place lan.Place) election.Snapshot {
		return p.before.Links[place.Link.Name].Snapshot
	})
	p.before, p.unsaved = memory{}, p.unsaved || closed
	return err
}

func (p *holdersPart) healthIn(view *model.View) election.Health {
	path := p.path.Get()
	switch {
	case path != nil && path.failing:
		return election.Broken
	case p.Network.Get() == nil || p.contact.Lost():
		return election.Stale
	case view.Topology != nil && view.Member(view.Self).Cordoned:
		return election.Draining
	}
	return election.Healthy
}

func (p *holdersPart) inputsOn(place lan.Place) election.Inputs {
	view := p.given
	inputs := election.Inputs{
		Addresses: map[netip.Addr]time.Time{}, MayHold: view.MayHold, Health: p.health, KeepSilentFor: keepOnLAN,
	}
	for a, address := range view.Addresses {
		if address.Via == model.ViaLAN && place.Holds(a) {
			inputs.Addresses[a] = time.Time{}
		}
	}
	if len(inputs.Addresses) == 0 {
		return inputs
	}
	for _, m := range view.Members {
		sharesLink := slices.ContainsFunc(place.Subnets, func(own netip.Prefix) bool {
			return slices.ContainsFunc(m.Offer.Subnets, own.Overlaps)
		})
		if sharesLink && m.Name != view.Self && !m.NotReady {
			inputs.Nodes = append(inputs.Nodes, m.Name)
		}
	}
	return inputs
}

// firstHand returns the holder of an address, which may be "", if this node knows that without being told.
func (p *holdersPart) firstHand(a netip.Addr) (holder string, known bool) {
	view := p.given
	switch view.Addresses[a].Via {
	case model.ViaLink:
		return view.Self, view.MayHold(view.Self, a)
	case model.ViaLAN:
		link, holder := p.links.Find(a)
		return holder, link != ""
	}
	return p.routed.holder(a), view.MayHold(view.Self, a)
}

func (p *holdersPart) isElector(a netip.Addr) bool {
	_, known := p.firstHand(a)
	return known
}

func (p *holdersPart) decide(now time.Time) holders {
	current := holders{}
	for a := range p.given.Addresses {
		holder, known := p.firstHand(a)
		if !known {
			holder = p.news.holder(p.given, a, now)
		}
		if p.given.Member(holder) != nil {
			current[a] = holder
		}
	}
	return current
}

func (p *holdersPart) publish(current holders) {
	if last := p.holders.Get(); last == nil || !maps.Equal(*last, current) {
		p.holders.Set(&current)
		p.unsaved = true
	}
	announced := slices.DeleteFunc(current.of(p.Node.NodeName), func(a netip.Addr) bool {
		return p.given.Addresses[a].Via != model.ViaBGP
	})
	if last := p.Announced.Get(); last == nil || !slices.Equal(*last, announced) {
		p.Announced.Set(&announced)
	}
}

// heard takes another node's message.
func (p *holdersPart) heard(m message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	view, now := p.given, time.Now()
	if p.stopped || view == nil || view.Topology == nil || view.Member(m.Node) == nil {
		return
	}
	if m.Beat != nil && p.routed.hear(*m.Beat, now) || p.news.hear(view, m, now) {
		p.wake()
	}
	if !m.Ask {
		return
	}
	answer := message{Answer: holders{}}
	for a := range view.Addresses {
		if holder, known := p.firstHand(a); known && holder != "" {
			answer.Answer[a] = holder
		}
	}
	p.courier.send(answer, m.Node)
}

func (p *holdersPart) save() {
	p.unsaved, p.savedAt = false, time.Now()
	if len(p.Ranges) > 0 {
		_, p.storeErr = p.files.memory.Write(memory{
			Links: p.links.Stored(), Routed: p.routed.snapshot(), Holders: *p.holders.Get(),
		})
	}
}

func (p *holdersPart) saveTopology() {
	if t := p.given.Topology; len(p.Ranges) > 0 && (t != p.savedTopology || p.topologyErr != nil) {
		p.savedTopology, p.topologySavedAt = t, time.Now()
		p.topologyErr = p.files.writeTopology(t)
	}
}

// stop tells the other nodes that this daemon ends in good order.
func (p *holdersPart) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	if p.given != nil {
		p.links.SayGoodbye()
		p.save()
		p.saveTopology()
	}
}
