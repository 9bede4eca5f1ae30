package egress

import (
	"net/netip"
	"sync"
	"time"

	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/source/probe"
)

// keepRouted is how long a holder whose daemon is away keeps its addresses. Routers keep its routes for as long.
const keepRouted = 30 * time.Second

// routedElection is the election for the addresses that are announced by BGP. The committee's nodes need share no
// link, so the courier carries their beats.
type routedElection struct {
	// mu is held by each caller, and taken when a ping is answered.
	mu        *sync.Mutex
	sessionUp func() bool
	started   time.Time
	before    election.Snapshot

	// election is nil on a node without BGP.
	election *election.Election
	view     *model.View
	health   election.Health
	pingers  map[bool]*probe.Socket // by whether it is IPv6
}

func (r *routedElection) step(
	view *model.View, health election.Health, courier *courier, now time.Time,
) (actions election.Actions, err error) {
	if r.election == nil {
		if view.Topology == nil || !view.Member(view.Self).Offer.BGP {
			return actions, nil
		}
		r.election = election.New(view.Self, view.Member(view.Self).Addr, r.before, now)
		r.pingers = map[bool]*probe.Socket{}
	}
	// The sessions of a holder that has just restarted are still opening.
	restarting := len(r.before.Held) > 0 && now.Sub(r.started) < keepRouted
	if !restarting && !r.sessionUp() {
		health = election.Broken
	}
	if view != r.view || health != r.health {
		r.view, r.health = view, health
		r.election.SetInputs(r.inputs())
	}
	actions = r.election.Step(now)
	for _, beat := range actions.Beats {
		courier.send(message{Beat: &beat}, view.Committee...)
	}
	return actions, r.ping(actions.Ping)
}

func (r *routedElection) inputs() election.Inputs {
	inputs := election.Inputs{
		Addresses: map[netip.Addr]time.Time{}, Nodes: r.view.Committee, MayHold: r.view.MayHold, Health: r.health,
		KeepSilentFor: keepRouted,
	}
	for a, address := range r.view.Addresses {
		if address.Via == model.ViaBGP {
			inputs.Addresses[a] = time.Time{}
		}
	}
	return inputs
}

func (r *routedElection) ping(addrs []netip.Addr) error {
	answered := func(from netip.Addr) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.election.PingAnswered(from, time.Now())
	}
	for _, a := range addrs {
		if r.pingers[a.Is6()] == nil {
			socket, err := probe.Listen(0, probe.Unspecified(a.Is6()), probe.Handlers{Answered: answered})
			if err != nil {
				return err
			}
			r.pingers[a.Is6()] = socket
		}
		r.pingers[a.Is6()].Send(a)
	}
	return nil
}

// hear reports whether the beat calls for a step.
func (r *routedElection) hear(b election.Beat, now time.Time) bool {
	if r.election == nil {
		return false
	}
	r.election.Hear(b, nil, now)
	return r.election.Pending()
}

func (r *routedElection) holder(a netip.Addr) string {
	if r.election == nil {
		return ""
	}
	return r.election.Holder(a)
}

func (r *routedElection) snapshot() election.Snapshot {
	if r.election == nil {
		return election.Snapshot{}
	}
	return r.election.Snapshot()
}
