// Package election settles which of the nodes on one link answers for each address. It needs no API server: a holder
// keeps an address for as long as it is heard and no other node is in better health, and an address that nobody holds
// is taken in turn. It does not know what the addresses are for. It has no clock and no socket, and touches nothing.
package election

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// BeatEvery is how often a holder is heard. Step must be called at least this often.
	BeatEvery = 300 * time.Millisecond
	// Tick is how often Step is called while Actions.Busy.
	Tick = 100 * time.Millisecond

	// After pingAfter without a beat a holder's kernel is pinged. After lostAfter without a beat or an answer, the
	// holder has lost its addresses.
	pingAfter = 500 * time.Millisecond
	lostAfter = 1200 * time.Millisecond
	// A daemon that starts, or that was itself held up, only listens for listenFor. It then knows what other nodes
	// have taken meanwhile.
	listenFor = 2 * BeatEvery
	// waitForList is how long a peer's incomplete list keeps this node from taking addresses.
	waitForList = 2 * time.Second
)

// Inputs is what the election is about. It is not changed once given.
type Inputs struct {
	// Addresses has the time at which each address's traffic last needed other rules on the nodes, or zero.
	Addresses map[netip.Addr]time.Time
	// Nodes are those on the link that are expected to take part.
	Nodes []string
	// MayHold reports whether a node can serve an address.
	MayHold func(node string, a netip.Addr) bool
	// Health is this node's.
	Health Health
	// Unversioned are the nodes on the link that understand only beats with no version.
	Unversioned []string
	// KeepSilentFor, if set, is how long a holder whose daemon is silent keeps its addresses while its kernel answers.
	// It then makes no difference whether the daemon said goodbye.
	KeepSilentFor time.Duration
}

// Actions is what the caller of Step has to do.
type Actions struct {
	Beats []Beat
	// Announce are the addresses that this node has taken or defended. The link's hosts must be told.
	Announce []netip.Addr
	// Ping are silent peers. Report each answer to PingAnswered.
	Ping []netip.Addr
	// Changed says that Holder, Answered or Snapshot may give another result than before.
	Changed bool
	// Busy asks for the next Step after a Tick.
	Busy bool
}

// Election is one node's part in the election on one link. It is not safe for concurrent use.
type Election struct {
	self   string
	ping   netip.Addr
	inputs Inputs

	joined, lastStep time.Time
	// listeningSince is zero unless this node is only listening. See listenFor.
	listeningSince   time.Time
	heardUnversioned time.Time

	held  *list
	peers map[peerKey]*peer
	// claims has the peer that holds each address. It is made again from the peers' lists while outdated is set.
	claims   map[netip.Addr]claim
	outdated bool
	// claimedEarly are the addresses that a peer has held during this node's long turns.
	claimedEarly map[netip.Addr]bool
	// takeAt is when this node's turn comes for an address that it wants to take.
	takeAt   map[netip.Addr]time.Time
	announce map[netip.Addr]bool
	outbox   outbox
}

// Snapshot is what a daemon needs in order to go on after a restart.
type Snapshot struct {
	Held  Holdings       `json:"held,omitempty"`
	Peers []PeerHoldings `json:"peers,omitempty"`
}

// PeerHoldings is a peer and its addresses.
type PeerHoldings struct {
	Peer
	Holds Holdings `json:"holds"`
}

// New returns the election of a node, whose own address on the link is ping. Call SetInputs before the first Step.
func New(self string, ping netip.Addr, before Snapshot, now time.Time) *Election {
	e := &Election{
		self: self, ping: ping, joined: now, lastStep: now, listeningSince: now,
		held: newList(before.Held), peers: map[peerKey]*peer{}, takeAt: map[netip.Addr]time.Time{},
		announce: map[netip.Addr]bool{}, outbox: outbox{changed: map[netip.Addr]bool{}},
		claimedEarly: map[netip.Addr]bool{},
	}
	for _, p := range before.Peers {
		e.peers[peerKey{p.Node, p.Ping}] = &peer{Peer: p.Peer, holds: newList(p.Holds), heard: now, stopped: true}
	}
	return e
}

// Snapshot returns a copy of who holds what.
func (e *Election) Snapshot() Snapshot {
	s := Snapshot{Held: maps.Clone(e.held.ranks)}
	for _, p := range e.peers {
		if p.holdsKnownAddress {
			s.Peers = append(s.Peers, PeerHoldings{p.Peer, maps.Clone(p.holds.ranks)})
		}
	}
	return s
}

// SetInputs takes effect at the next Step.
func (e *Election) SetInputs(inputs Inputs) { e.inputs, e.outdated = inputs, true }

// Hear takes another node's beat, and the MAC that it came from.
func (e *Election) Hear(b Beat, mac net.HardwareAddr, now time.Time) {
	if b.Node == e.self {
		return
	}
	if b.Ask != "" {
		e.outbox.asked = e.outbox.asked || b.Ask == e.self
		return
	}
	e.noticeDelay(now)
	key := peerKey{b.Node, b.Ping}
	if e.peers[key] == nil {
		if len(e.peers) >= len(e.inputs.Nodes)+mostUnknownPeers {
			return
		}
		e.peers[key] = &peer{Peer: Peer{Node: b.Node, Ping: b.Ping}, holds: newList(nil)}
	}
	p := e.peers[key]
	p.MAC = slices.Clone(mac)
	wasSilent := p.silent(now)
	listChanged := p.update(b, now)
	e.outdated = e.outdated || listChanged || wasSilent
	if b.Version == 0 && p.holdsKnownAddress {
		e.heardUnversioned = now
	}
	for a, rank := range b.Holds {
		if e.held.has(a) {
			e.settleConflict(a, b.Node, rank)
		}
	}
}

// settleConflict decides between this node and another that both hold an address.
func (e *Election) settleConflict(a netip.Addr, other string, otherRank int64) {
	ownRank := e.held.ranks[a]
	wins := ownRank < otherRank || ownRank == otherRank && hash(e.self, a) > hash(other, a)
	if wins && !e.listening() {
		e.announce[a], e.outbox.changed[a] = true, true // clients may have followed the other node
		return
	}
	e.release(a)
}

func (e *Election) release(a netip.Addr) {
	e.held.remove(a)
	delete(e.announce, a)
	e.outbox.changed[a], e.outdated = true, true
}

// PingAnswered notes that a peer's kernel is alive.
func (e *Election) PingAnswered(from netip.Addr, now time.Time) {
	for _, p := range e.peers {
		if p.Ping == from {
			p.pinged = now
		}
	}
}

func (e *Election) listening() bool { return !e.listeningSince.IsZero() }

// noticeDelay starts listening if this daemon has not run for a while. Its peers only seem silent then.
func (e *Election) noticeDelay(now time.Time) {
	if now.Sub(e.lastStep) < lostAfter {
		return
	}
	e.lastStep, e.listeningSince = now, now
	clear(e.takeAt)
	for _, p := range e.peers {
		p.pinged, p.worseSince = now, time.Time{}
	}
}

// Step moves the election on. At rest its cost does not depend on the number of addresses.
func (e *Election) Step(now time.Time) (actions Actions) {
	e.noticeDelay(now)
	e.lastStep = now
	holderInQuestion, listsComplete := e.checkPeers(now, &actions)
	if e.listening() && now.Sub(e.listeningSince) >= listenFor && listsComplete {
		e.resume()
	}
	if e.outdated {
		e.outdated, actions.Changed = false, true
		e.releaseForbidden()
		e.findClaims(now)
	}
	if !e.listening() {
		if listsComplete && (actions.Changed || holderInQuestion || len(e.takeAt) > 0) {
			e.takeWhatIsDue(now)
		}
		e.outdated = e.outdated || actions.Changed && !listsComplete
		standInsChanged := e.chooseStandIns(now)
		actions.Announce = slices.Collect(maps.Keys(e.announce))
		clear(e.announce)
		actions.Changed = actions.Changed || standInsChanged || len(actions.Announce) > 0
		actions.Beats = append(actions.Beats, e.dueBeats(now)...)
	}
	actions.Busy = e.listening() || !listsComplete || len(e.takeAt) > 0 || len(actions.Ping) > 0
	return actions
}

// resume ends the listening. The addresses that no peer has taken meanwhile are announced again.
func (e *Election) resume() {
	e.listeningSince, e.outdated = time.Time{}, true
	for a := range e.held.ranks {
		e.announce[a], e.outbox.changed[a] = true, true
	}
}

// checkPeers drops lost peers, pings silent ones, and asks for incomplete lists.
func (e *Election) checkPeers(now time.Time, actions *Actions) (holderInQuestion, listsComplete bool) {
	listsComplete = true
	for key, p := range e.peers {
		if p.lost(now) {
			delete(e.peers, key)
			e.outdated = true
			continue
		}
		e.outdated = p.dropUnlisted() || e.outdated
		if p.health <= e.inputs.Health {
			p.worseSince = time.Time{}
		} else if p.worseSince.IsZero() {
			p.worseSince = now
		}
		if p.silent(now) && p.holdsKnownAddress {
			actions.Ping = append(actions.Ping, p.Ping)
		}
		if p.collected != nil && !p.silent(now) {
			listsComplete = listsComplete && now.Sub(p.mismatchSince) > waitForList
			if now.Sub(p.mismatchSince) >= Tick && now.Sub(p.asked) >= BeatEvery {
				p.asked = now
				actions.Beats = append(actions.Beats, e.Ask(p.Node))
			}
		}
		holderInQuestion = holderInQuestion || p.holdsKnownAddress && (p.silent(now) || !p.worseSince.IsZero())
	}
	return holderInQuestion, listsComplete
}

func (e *Election) mayHold(node string, a netip.Addr) bool {
	_, known := e.inputs.Addresses[a]
	return known && e.inputs.MayHold(node, a)
}

func (e *Election) releaseForbidden() {
	for a := range e.held.ranks {
		if !e.mayHold(e.self, a) {
			e.release(a)
		}
	}
}

// Holder returns the node that holds an address, or "".
func (e *Election) Holder(a netip.Addr) string {
	if e.held.has(a) {
		return e.self
	}
	if c, claimed := e.claims[a]; claimed {
		return c.peer.Node
	}
	return ""
}

// Answer says whether this node answers a question for an address. The MAC is nil for this node's own.
func (e *Election) Answer(a netip.Addr, now time.Time) (mac net.HardwareAddr, answers bool) {
	if e.listening() || now.Sub(e.lastStep) >= lostAfter {
		return nil, false
	}
	if e.held.has(a) {
		return nil, true
	}
	c, claimed := e.claims[a]
	if !claimed || !c.peer.standingIn || !c.peer.silent(now) || c.forbidden || e.unversionedStandsIn(a, c.peer) {
		return nil, false
	}
	return c.peer.MAC, true
}

// Answered returns the addresses that this node holds or stands in for.
func (e *Election) Answered() []netip.Addr {
	addrs := slices.Collect(maps.Keys(e.held.ranks))
	for a, c := range e.claims {
		if c.peer.standingIn {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// Pending reports whether something was heard that the next Step has to act on.
func (e *Election) Pending() bool { return e.outdated || e.outbox.asked || len(e.outbox.changed) > 0 }
