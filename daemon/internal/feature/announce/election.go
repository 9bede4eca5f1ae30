package announce

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
)

const (
	// beatEvery is how often a holder says on the link which addresses it holds.
	beatEvery = 300 * time.Millisecond
	// After doubtAfter without a beat a holder's kernel is pinged, and after lostAfter without either it has lost.
	doubtAfter = 500 * time.Millisecond
	lostAfter  = 1200 * time.Millisecond
	// restartWithin is how long a holder whose kernel answers keeps its addresses without its daemon.
	restartWithin = 2 * time.Minute
	// Each node waits one turn for every node that is before it in an address's order, up to mostTurns.
	turn      = 250 * time.Millisecond
	mostTurns = 4
	// A node that has just joined the link listens first. For a while its turns are
	// longer, so that nodes which start at about the same time share the addresses.
	listenFor   = 2 * time.Second
	youngFor    = 8 * time.Second
	turnOfYoung = time.Second
)

// beat is what a holder broadcasts.
type beat struct {
	Node string `json:"node"`
	// Ping is the node's own address on the link.
	Ping netip.Addr `json:"ping"`
	// Holds has the Unix time at which it took each address.
	Holds holdings `json:"holds"`
}

type holdings map[netip.Addr]int64

// claim is the last that was heard of another node's hold on an address.
type claim struct {
	node  string
	mac   net.HardwareAddr
	ping  netip.Addr
	heard time.Time
	// standIn says that this node answers with the holder's MAC, as the holder's daemon is away.
	standIn bool
}

// election settles, among the nodes of one link, who answers for each address. It
// needs no API server and no member list: a holder keeps its address for as long as
// it is heard, and an address that nobody holds is taken in turn. It has no clock and no socket.
type election struct {
	self      string
	joined    time.Time
	addresses map[netip.Addr]*balancer.Address
	nodes     cluster.List[*cluster.Node]

	held holdings
	// before is what this node held when its daemon last ran.
	before holdings
	claims map[netip.Addr]*claim
	// takeAt is when this node's turn comes for an address that nobody holds.
	takeAt map[netip.Addr]time.Time
	// alive is when a ping was last answered.
	alive map[netip.Addr]time.Time
}

func newElection(self string, before holdings, now time.Time) *election {
	return &election{
		self: self, joined: now, before: before, held: holdings{}, claims: map[netip.Addr]*claim{},
		takeAt: map[netip.Addr]time.Time{}, alive: map[netip.Addr]time.Time{},
	}
}

func score(node string, a netip.Addr) uint64 {
	sum := sha256.Sum256(append(a.AsSlice(), node...))
	return binary.BigEndian.Uint64(sum[:])
}

// rank counts the nodes that come before this one for an address, leaving out its last holder.
func (e *election) rank(a netip.Addr, last *claim) (rank int) {
	own := score(e.self, a)
	for _, n := range e.nodes {
		if n.Name == e.self || last != nil && n.Name == last.node || n.Readiness == cluster.NotReady {
			continue
		}
		if onLinkOf(n, a) && e.addresses[a].CanServe(n) && score(n.Name, a) > own {
			rank++
		}
		if rank == mostTurns {
			break
		}
	}
	return rank
}

func onLinkOf(n *cluster.Node, a netip.Addr) bool {
	return n.Announcement != nil &&
		slices.ContainsFunc(n.Announcement.BalancerSubnets, func(s netip.Prefix) bool { return s.Contains(a) })
}

// hear takes another node's beat, and returns the addresses that this node has defended against it.
func (e *election) hear(b beat, mac net.HardwareAddr, now time.Time) (defended []netip.Addr) {
	for a, since := range b.Holds {
		if e.addresses[a] == nil || !e.addresses[a].CanServe(e.nodes.Find(b.Node)) {
			continue
		}
		// The longer hold wins. Both sides compare the same numbers, so clocks that differ do no harm.
		own, holds := e.held[a]
		if holds && (own < since || own == since && score(e.self, a) > score(b.Node, a)) {
			defended = append(defended, a)
			continue
		}
		delete(e.held, a)
		delete(e.takeAt, a)
		e.claims[a] = &claim{node: b.Node, mac: mac, ping: b.Ping, heard: now}
	}
	return defended
}

// step lets go of what this node may not hold, and takes what is its turn. It also returns whom to ping.
func (e *election) step(now time.Time) (taken, ping []netip.Addr) {
	self := e.nodes.Find(e.self)
	mayNot := func(a netip.Addr) bool { return e.addresses[a] == nil || !e.addresses[a].CanServe(self) }
	maps.DeleteFunc(e.held, func(a netip.Addr, _ int64) bool { return mayNot(a) })
	maps.DeleteFunc(e.takeAt, func(a netip.Addr, _ time.Time) bool { return mayNot(a) })
	maps.DeleteFunc(e.claims, func(a netip.Addr, _ *claim) bool { return e.addresses[a] == nil })
	maps.DeleteFunc(e.alive, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > lostAfter })
	for a := range e.addresses {
		if _, holds := e.held[a]; holds {
			continue
		}
		c := e.claims[a]
		if !e.stands(a, c, now) {
			if !mayNot(a) && e.take(a, c, now) {
				taken = append(taken, a)
			}
			continue
		}
		if now.Sub(c.heard) > doubtAfter && !slices.Contains(ping, c.ping) {
			ping = append(ping, c.ping)
		}
		if now.Sub(c.heard) > lostAfter && !c.standIn && !mayNot(a) {
			c.standIn = e.rank(a, c) == 0
		}
	}
	return taken, ping
}

// stands reports whether another node still holds an address.
func (e *election) stands(a netip.Addr, c *claim, now time.Time) bool {
	if c == nil || !e.addresses[a].CanServe(e.nodes.Find(c.node)) {
		return false
	}
	silence := now.Sub(c.heard)
	return silence < lostAfter || silence < restartWithin && now.Sub(e.alive[c.ping]) < lostAfter
}

func (e *election) take(a netip.Addr, last *claim, now time.Time) bool {
	age := now.Sub(e.joined)
	since, heldBefore := e.before[a]
	heldBefore = heldBefore && last == nil && age < youngFor
	if !heldBefore {
		since = now.Unix()
	}
	if _, waiting := e.takeAt[a]; !waiting {
		rank := e.rank(a, last)
		switch {
		case heldBefore:
			e.takeAt[a] = e.joined.Add(2 * beatEvery)
		case last == nil && age < youngFor:
			e.takeAt[a] = now.Add(max(listenFor-age, 0) + time.Duration(rank)*turnOfYoung)
		default:
			e.takeAt[a] = now.Add(time.Duration(rank) * turn)
		}
	}
	if now.Before(e.takeAt[a]) {
		return false
	}
	e.held[a] = since
	delete(e.takeAt, a)
	delete(e.claims, a)
	return true
}

// holder returns the node that holds an address, or "".
func (e *election) holder(a netip.Addr, now time.Time) string {
	if _, holds := e.held[a]; holds {
		return e.self
	}
	if c := e.claims[a]; e.addresses[a] != nil && e.stands(a, c, now) {
		return c.node
	}
	return ""
}
