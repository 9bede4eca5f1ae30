package egress

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	model "github.com/podway/podway/daemon/internal/model/egress"
)

const (
	// A holder tells all nodes of a change at once, and again after pauses that double from firstRepeat. The longest
	// pause is leastPeriod, or periodPerNode for each node if that is more.
	firstRepeat   = 250 * time.Millisecond
	leastPeriod   = 2 * time.Second
	periodPerNode = 10 * time.Millisecond
	// A node that has not heard who holds an address asks a few of its candidates, every askEvery.
	askEvery     = time.Second
	askedPerTurn = 3
	// A holder whose Node is not ready counts as gone after so long a silence.
	goneAfter = time.Minute
)

// news carries the outcome of an election to the nodes that take no part in it, such as those in other subnets.
// It needs no API server. News that is out of date does no harm, since a node forwards only for what it holds.
type news struct {
	reports map[netip.Addr]report
	asked   time.Time

	// told are this node's addresses. They are told again at next, and then after pause.
	told  []netip.Addr
	next  time.Time
	pause time.Duration
}

// report is the last word on an address.
type report struct {
	holder string
	at     time.Time
	// restored says that it is the last daemon's, so the address may have moved since.
	restored bool
}

func newNews(before holders) news {
	n := news{reports: map[netip.Addr]report{}}
	for a, holder := range before {
		n.reports[a] = report{holder: holder, at: time.Now(), restored: true}
	}
	return n
}

func period(view *model.View) time.Duration {
	return max(leastPeriod, time.Duration(len(view.Members))*periodPerNode)
}

// hear reports whether a message names another holder than before.
func (n *news) hear(view *model.View, m message, now time.Time) (changed bool) {
	said := m.Answer
	if m.Holds != nil {
		said = holders{}
		for a, r := range n.reports {
			if r.holder == m.Node {
				said[a] = ""
			}
		}
		for _, a := range m.Holds {
			said[a] = m.Node
		}
	}
	for a, holder := range said {
		if view.Addresses[a] != nil {
			changed = changed || n.reports[a].holder != holder
			n.reports[a] = report{holder: holder, at: now}
		}
	}
	return changed
}

// holder trusts a silent holder for as long as it may hold the address, since its daemon may only be restarting.
func (n *news) holder(view *model.View, a netip.Addr, now time.Time) string {
	r := n.reports[a]
	m, silence := view.Member(r.holder), now.Sub(r.at)
	switch {
	case m == nil || r.holder == view.Self:
	case silence < 3*period(view):
		return r.holder
	case view.MayHold(r.holder, a) && (!m.NotReady || silence < goneAfter):
		return r.holder
	}
	if view.Addresses[a].Via == model.ViaLink {
		for _, name := range view.Candidates(a) {
			if !view.Member(name).NotReady {
				return name
			}
		}
	}
	return ""
}

// tell sends this node's addresses to all nodes when that is due. With defended, another node may have claimed one.
func (n *news) tell(view *model.View, held []netip.Addr, defended bool, courier *courier, now time.Time) {
	if defended || !slices.Equal(held, n.told) {
		n.told, n.next, n.pause = held, now, firstRepeat
	}
	if n.pause == 0 || now.Before(n.next) || view.Topology == nil {
		return
	}
	names := make([]string, len(view.Members))
	for i, m := range view.Members {
		names[i] = m.Name
	}
	courier.send(message{Holds: append([]netip.Addr{}, held...)}, names...)
	n.next = now.Add(n.pause)
	if len(held) == 0 && n.pause >= leastPeriod {
		n.pause = 0 // the release has been told often enough
		return
	}
	n.pause = min(2*n.pause, period(view))
}

// ask is for a daemon that has just started, and for an address that has no known holder.
func (n *news) ask(view *model.View, isElector func(netip.Addr) bool, courier *courier, now time.Time) {
	if now.Sub(n.asked) < askEvery || !courier.isOpen() {
		return
	}
	n.asked = now
	maps.DeleteFunc(n.reports, func(a netip.Addr, _ report) bool { return view.Addresses[a] == nil })
	var whom []string
	for a := range view.Addresses {
		if isElector(a) || !n.reports[a].restored && n.holder(view, a, now) != "" {
			continue
		}
		if candidates := view.Candidates(a); len(candidates) > 0 {
			for range askedPerTurn {
				whom = append(whom, candidates[rand.N(len(candidates))]) //nolint:gosec // it is no secret
			}
		}
	}
	slices.Sort(whom)
	courier.send(message{Ask: true}, slices.Compact(whom)...)
}
