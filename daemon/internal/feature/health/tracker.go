package health

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

const (
	// pace is the least time between two probes, whatever the cluster's size.
	pace = 100 * time.Millisecond
	// timeout is how long an answer may take, and interval the least time between a peer's routine probes.
	timeout  = time.Second
	interval = 2 * time.Second
	// A path is cut once it has missed so many probes, over so long, while its peer was up.
	missesToCut  = 4
	silenceToCut = 8 * time.Second
	// mostSuspects bounds the peers that are asked out of turn.
	mostSuspects = 16
	// readyOutlives is longer than Kubernetes takes to notice a dead node.
	readyOutlives = 90 * time.Second
	// firstImpression is how long a starting daemon listens before it takes all its peers to be down.
	firstImpression = 1500 * time.Millisecond
	// A starting daemon asks more often, since it waits for an answer.
	eagerInterval = 200 * time.Millisecond
)

// target is a peer, as far as one path to it goes.
type target struct {
	route
	name string
	// sent is when it was last asked, and waiting says that the answer is outstanding.
	sent    time.Time
	waiting bool
	// silentSince is the time of the first probe of those that were missed in a row.
	silentSince  time.Time
	misses       int
	everAnswered bool
	// upSince and upLast span the answers of its own address in a row, while the path is silent.
	upSince, upLast time.Time
	upAnswers       int
	// closed says that its kernel has nothing on the path's UDP port.
	closed bool
}

// route is how a peer is asked: at an address behind the path, and at its own.
type route struct {
	path     plan.Path
	behind   netip.Addr
	endpoint netip.Addr
}

// request is the addresses to send to now. Either may be zero.
type request struct{ path, node netip.Addr }

// tracker decides whom to ask when, and what the answers show. It has no clock and no socket.
type tracker struct {
	network *plan.Network
	targets map[string]*target
	// asked holds the targets that may answer now, by both their addresses.
	asked map[netip.Addr]*target
	// suspects are asked out of turn, the oldest first, in at most every other slot.
	suspects     []*target
	suspectsTurn bool
	cursor       int
	began, sent  time.Time
	lastAnswer   map[plan.Path]time.Time
}

func newTracker() *tracker {
	return &tracker{
		targets: map[string]*target{}, asked: map[netip.Addr]*target{}, lastAnswer: map[plan.Path]time.Time{},
	}
}

// routeTo picks the range that nothing else has proved, if there is one. It reports false if a peer cannot answer.
func routeTo(network *plan.Network, peer *plan.Peer) (to route, ok bool) {
	if !peer.Node.Announced || peer.OnlyEncrypted() && !network.UsesWireGuard() {
		return route{}, false
	}
	for _, r := range peer.Ranges {
		_, shared := plan.RangeOfFamily(network.Local.Serves, r.Prefix.Addr().Is6())
		if !r.Routed || r.Extra || !shared || r.Reason.Path() == plan.NoPath || ok && r.Reason == plan.ProbesPass {
			continue
		}
		to, ok = route{path: r.Reason.Path(), behind: peer.Node.OwnAddr(r.Prefix), endpoint: peer.Endpoint}, true
		if to.path == plan.Direct && !peer.Node.IsLent(r.Prefix) {
			to.behind = owned.ProbeAddr(r.Prefix) // the peer may have no tunnel, which holds the other
		}
		if r.Reason != plan.ProbesPass {
			break
		}
	}
	return to, ok
}

// current returns a peer's target, which starts anew when its path changes. It is nil if the peer is not asked.
func (tr *tracker) current(peer *plan.Peer) *target {
	if peer == nil {
		return nil
	}
	to, ok := routeTo(tr.network, peer)
	t := tr.targets[peer.Node.Name]
	if ok && (t == nil || t.route != to) {
		t = &target{route: to, name: peer.Node.Name}
		tr.targets[t.name] = t
	}
	if !ok {
		return nil
	}
	return t
}

func (tr *tracker) stale(t *target) bool { return tr.current(tr.network.Peers.Find(t.name)) != t }

// next returns what to send now, and when to ask again.
func (tr *tracker) next(now time.Time) (due request, again time.Duration) {
	if tr.began.IsZero() {
		tr.began = now
	}
	if wait := pace - now.Sub(tr.sent); wait > 0 {
		return request{}, wait
	}
	tr.countMisses(now)
	tr.suspectsTurn = !tr.suspectsTurn
	first, second := tr.nextInTurn, tr.nextSuspect
	if tr.suspectsTurn {
		first, second = second, first
	}
	t := first(now)
	if t == nil {
		t = second(now)
	}
	if t == nil && len(tr.targets) == 0 {
		return request{}, 0
	}
	if t == nil {
		return request{}, eagerInterval
	}
	return tr.ask(t, now), pace
}

func (tr *tracker) ask(t *target, now time.Time) request {
	due := request{path: t.behind}
	if t.misses > 0 || !t.everAnswered {
		due.node = t.endpoint
		tr.asked[t.endpoint] = t
	}
	if !t.waiting {
		t.sent = now
	}
	t.waiting, tr.sent = true, now
	tr.asked[t.behind] = t
	return due
}

func (tr *tracker) countMisses(now time.Time) {
	for addr, t := range tr.asked {
		if now.Sub(t.sent) < timeout {
			continue
		}
		delete(tr.asked, addr)
		if !t.waiting {
			continue
		}
		if t.misses == 0 {
			t.silentSince = t.sent
		}
		t.waiting = false
		t.misses++
		if t.upLast.Before(t.sent) {
			t.upAnswers = 0
		}
		if tr.suspect(t, now) && len(tr.suspects) < mostSuspects && !slices.Contains(tr.suspects, t) {
			tr.suspects = append(tr.suspects, t)
		}
	}
	tr.suspects = slices.DeleteFunc(tr.suspects, func(t *target) bool { return tr.stale(t) || !tr.suspect(t, now) })
}

// suspect leaves out a peer that is plainly down, so that many of them do not slow the others.
func (tr *tracker) suspect(t *target, now time.Time) bool {
	justFellSilent := t.everAnswered && t.misses <= 2
	return t.misses > 0 && (justFellSilent || t.upAnswers > 0) || tr.health(t, now) == status.PeerCut
}

func (tr *tracker) nextSuspect(now time.Time) *target {
	for _, t := range tr.suspects {
		if !t.waiting && (tr.health(t, now) != status.PeerCut || now.Sub(t.sent) >= 2*interval) {
			return t
		}
	}
	return nil
}

func (tr *tracker) nextInTurn(now time.Time) *target {
	peers := tr.network.Peers
	for range len(peers) + 1 {
		if tr.cursor >= len(peers) {
			tr.cursor = 0
			maps.DeleteFunc(tr.targets, func(_ string, t *target) bool { return tr.stale(t) })
		}
		if len(peers) == 0 {
			break
		}
		t := tr.current(peers[tr.cursor])
		tr.cursor++
		if t == nil {
			continue
		}
		starting := len(tr.lastAnswer) == 0 && now.Sub(tr.began) < silenceToCut
		if starting && now.Sub(tr.sent) >= eagerInterval || !t.waiting && now.Sub(t.sent) >= interval {
			return t
		}
	}
	return nil
}

// answered reports whether that changes what is known.
func (tr *tracker) answered(from netip.Addr, now time.Time) (news bool) {
	t := tr.asked[from]
	switch {
	case t == nil:
		return false
	case from != t.behind:
		if t.upAnswers == 0 {
			t.upSince = now
		}
		t.upLast = now
		t.upAnswers++
		return false
	}
	news = t.misses > 0 || !t.everAnswered
	*t = target{route: t.route, name: t.name, sent: t.sent, everAnswered: true}
	delete(tr.asked, t.endpoint)
	tr.lastAnswer[t.path] = now
	return news
}

func (tr *tracker) refused(port netip.AddrPort) {
	if t := tr.asked[port.Addr()]; t != nil && port.Port() == tr.port(t.path) {
		t.closed = true
	}
}

func (tr *tracker) port(path plan.Path) uint16 {
	if path == plan.Encrypted {
		return tr.network.WireGuardPort
	}
	return tr.network.VXLANPort
}
