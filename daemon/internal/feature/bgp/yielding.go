package bgp

import (
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/election"
)

const (
	// A node that is not healthy asks a few other nodes for their health every askEvery.
	askEvery     = time.Second
	askedPerTurn = 8
	// answerLasts is how long an answer counts.
	answerLasts = 3*askEvery + askEvery/2
)

// yielding decides when a node that is not healthy leaves its LoadBalancer addresses to other nodes. It withdraws an
// address only once a node in better health that can serve it has answered, so a fault that all nodes share withdraws
// nothing. It demotes the other addresses, so that routers use any node that announces them too.
// It has no clock and no socket.
type yielding struct {
	// hasServed is false until the node has been able to serve at all, since it booted.
	hasServed bool
	demotion  demotion

	health election.Health
	// since is when the node got that health, and answered when any node last answered.
	since, answered time.Time
	// better has the nodes that say that they are in better health.
	better map[string]betterNode
	// next is the index of the member to ask next.
	next  int
	asked time.Time
}

type betterNode struct{ since, answered time.Time }

func (y *yielding) update(view *balancer.View, answers map[string]election.Health, now time.Time) {
	if view.Health != y.health || y.better == nil {
		y.health, y.since, y.answered, y.better = view.Health, now, now, map[string]betterNode{}
	}
	y.hasServed = y.hasServed || y.health != election.Broken
	for node, health := range answers {
		y.answered = now
		b, known := y.better[node]
		switch {
		case health >= y.health:
			delete(y.better, node)
		case known:
			y.better[node] = betterNode{b.since, now}
		case len(y.better) < askedPerTurn:
			y.better[node] = betterNode{now, now}
		}
	}
	outdone := false
	for node, b := range y.better {
		if now.Sub(b.answered) > answerLasts {
			delete(y.better, node)
		} else {
			outdone = outdone || now.Sub(b.since) >= y.health.Patience()
		}
	}
	// Where no answer arrives, as behind a firewall, a stale node leaves the choice to the routers.
	unanswered := len(view.Members) > 1 && now.Sub(y.answered) >= y.health.Patience()
	lasting := now.Sub(y.since) >= y.health.Patience()
	if outdone || unanswered || lasting && y.health != election.Stale {
		y.demotion = demotion(y.health)
	}
}

// withdraws reports whether the node stops announcing an address that it could otherwise announce.
func (y *yielding) withdraws(view *balancer.View, a netip.Addr, now time.Time) bool {
	for node, b := range y.better {
		if now.Sub(b.since) >= y.health.Patience() && view.CanServe(node, a) {
			return true
		}
	}
	return !y.hasServed
}

// whomToAsk returns the nodes that were better at their last answer, and the next few others.
func (y *yielding) whomToAsk(view *balancer.View, now time.Time) (members []balancer.Member) {
	if y.health == election.Healthy || now.Sub(y.asked) < askEvery/2 {
		return nil
	}
	y.asked = now
	for node := range y.better {
		if m := view.Member(node); m != nil {
			members = append(members, *m)
		}
	}
	for range min(askedPerTurn, len(view.Members)) {
		y.next = (y.next + 1) % len(view.Members)
		m := view.Members[y.next]
		if _, listed := y.better[m.Name]; !listed && m.Name != view.Self && m.Exclusion == cluster.NotExcluded {
			members = append(members, m)
		}
	}
	return members
}
