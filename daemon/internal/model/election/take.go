package election

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// Each node waits one turn for every node that is before it in an address's order, up to mostTurns.
	turn      = 250 * time.Millisecond
	mostTurns = 4
	// A node that has just joined the link takes nothing new for firstTurnAfter. Until longTurnsFor has passed its
	// turns are longer, so that nodes which start at about the same time share the addresses. A failover is not slowed.
	firstTurnAfter = 2 * time.Second
	longTurnsFor   = 8 * time.Second
	longTurn       = time.Second

	// A silent holder whose kernel answers pings is replaced by a healthy node after hungAfter.
	hungAfter = 12 * time.Second
	// RestartWithin takes the place of hungAfter if the daemon said goodbye and the address has not changed since.
	RestartWithin = 2 * time.Minute
	// releaseWithin is how long a holder has for releasing an address that it may no longer hold.
	releaseWithin = 500 * time.Millisecond
	// A stale holder that may have missed a change to the address is replaced after missedChangePatience. It notices
	// that it is stale within StaleAfter.
	missedChangePatience = 8 * time.Second
	// StaleAfter is how long a node may be out of touch with the API server before its Health must say so.
	StaleAfter = 12 * time.Second
)

// claim is a peer's hold on an address.
type claim struct {
	peer *peer
	rank int64
	// forbidden says that by this node's inputs the peer may not hold the address.
	forbidden bool
	// revoked is when this node saw the peer lose the right to the address. It is zero if the peer had no right from
	// the start: the peer may then know of a change that this node has missed.
	revoked time.Time
}

// findClaims picks one holder for each address: a peer that is heard before a silent one, and then the lower rank.
func (e *Election) findClaims(now time.Time) {
	before := e.claims
	e.claims = make(map[netip.Addr]claim, len(before))
	for _, silent := range []bool{false, true} {
		for _, p := range e.peers {
			if p.silent(now) == silent {
				e.addClaims(p, before, now)
			}
		}
	}
}

func (e *Election) addClaims(p *peer, before map[netip.Addr]claim, now time.Time) {
	p.holdsKnownAddress = false
	for a, rank := range p.holds.ranks {
		if _, known := e.inputs.Addresses[a]; !known {
			continue
		}
		other, claimed := e.claims[a]
		if p.silent(now) && (e.held.has(a) || claimed && !other.peer.silent(now)) {
			p.holds.remove(a) // it has been replaced, and cannot say so
			continue
		}
		p.holdsKnownAddress = true
		if now.Sub(e.joined) < longTurnsFor {
			e.claimedEarly[a] = true
		}
		if claimed && other.rank <= rank {
			continue
		}
		c := claim{peer: p, rank: rank, forbidden: !e.mayHold(p.Node, a)}
		if old := before[a]; c.forbidden && old.peer == p {
			c.revoked = old.revoked
			if !old.forbidden {
				c.revoked = now
			}
		}
		e.claims[a] = c
	}
}

// takeWhatIsDue takes the addresses that have no holder or need another one, once this node's turn has come.
func (e *Election) takeWhatIsDue(now time.Time) {
	waiting := map[netip.Addr]time.Time{}
	defer func() { e.takeAt = waiting }()
	if e.inputs.Health >= Broken {
		return
	}
	for a, changed := range e.inputs.Addresses {
		c, claimed := e.claims[a]
		if e.held.has(a) {
			continue
		}
		from, wanted := now, true
		if claimed {
			from, wanted = e.replaceFrom(c, changed, now)
		}
		if !wanted || !e.inputs.MayHold(e.self, a) {
			continue
		}
		at, found := e.takeAt[a]
		if !found {
			at = from.Add(e.waitForTurn(a, c.peer, now))
		}
		if now.Before(at) {
			waiting[a] = at
			continue
		}
		rank := now.Unix()
		if claimed {
			rank = c.rank - 1
		}
		e.held.set(a, rank)
		e.announce[a], e.outbox.changed[a], e.outdated = true, true, true
	}
}

// replaceFrom reports whether this node should take an address from its holder, and when the turns for that begin.
func (e *Election) replaceFrom(c claim, changed, now time.Time) (from time.Time, wanted bool) {
	p, upToDate := c.peer, e.inputs.Health < Stale
	if p.silent(now) {
		silence := now.Sub(p.heard)
		if e.inputs.KeepSilentFor > 0 {
			return now, silence > e.inputs.KeepSilentFor || upToDate && c.forbidden
		}
		// A peer whose beats have no version never says goodbye.
		restarting := (p.stopped || p.listed != nil) && changed.Before(p.heard)
		hung := upToDate && !restarting && silence > hungAfter
		return now, hung || silence > RestartWithin || upToDate && c.forbidden
	}
	if upToDate && !c.revoked.IsZero() {
		return c.revoked.Add(releaseWithin), true
	}
	if p.worseSince.IsZero() {
		return now, false
	}
	patience := p.health.Patience()
	switch {
	case c.forbidden && upToDate:
		patience = releaseWithin
	case p.health == Stale && changed.After(p.healthSince.Add(-StaleAfter)):
		patience = missedChangePatience
	}
	return now, now.Sub(p.worseSince) >= patience
}

// waitForTurn lets every healthy node go before any other. It leaves out the holder, which may be nil.
func (e *Election) waitForTurn(a netip.Addr, holder *peer, now time.Time) time.Duration {
	ahead, others := e.countAhead(a, func(node string) bool {
		return (holder == nil || node != holder.Node) && e.inputs.MayHold(node, a)
	})
	wait, length := time.Duration(0), turn
	if age := now.Sub(e.joined); holder == nil && age < longTurnsFor && !e.claimedEarly[a] {
		wait, length = max(firstTurnAfter-age, 0), longTurn
	}
	if e.inputs.Health == Healthy {
		return wait + time.Duration(ahead)*length
	}
	return wait + time.Duration(others)*length + Tick + time.Duration(ahead)*length/2
}

// countAhead counts the other nodes that qualify, and those of them that come before this one for an address.
// Both counts stop at mostTurns.
func (e *Election) countAhead(a netip.Addr, qualifies func(node string) bool) (ahead, others int) {
	own := hash(e.self, a)
	for _, node := range e.inputs.Nodes {
		if node == e.self || !qualifies(node) {
			continue
		}
		others++
		if hash(node, a) > own {
			ahead++
		}
		if ahead == mostTurns {
			break
		}
	}
	return ahead, min(others, mostTurns)
}

// chooseStandIns makes one node answer ARP and NDP for each silent holder, with that holder's MAC.
// Any node can do that, even one that could not serve the addresses.
func (e *Election) chooseStandIns(now time.Time) (changed bool) {
	for _, p := range e.peers {
		standingIn := p.silent(now) && p.holdsKnownAddress && e.shouldStandIn(p, now)
		changed = changed || standingIn != p.standingIn
		p.standingIn = standingIn
	}
	return changed
}

func (e *Election) shouldStandIn(holder *peer, now time.Time) bool {
	for _, other := range e.peers {
		standsIn := !other.silent(now) && slices.Contains(other.standsInFor, holder.Ping)
		if standsIn && (!holder.standingIn || other.Node < e.self) {
			return false
		}
	}
	if holder.standingIn {
		return true
	}
	ahead, _ := e.countAhead(holder.Ping, func(node string) bool { return node != holder.Node })
	kernelAnswers := holder.pinged.After(holder.heard)
	wait := time.Duration(ahead) * turn
	if !holder.stopped {
		wait += pingAfter
	}
	return kernelAnswers && now.Sub(holder.heard) >= wait
}

// unversionedStandsIn reports whether a node with unversioned beats answers for an address of a silent holder. Such a
// node tells nobody. It stands in if it is the first, in the address's order, of the other nodes that may hold it.
func (e *Election) unversionedStandsIn(a netip.Addr, holder *peer) bool {
	if len(e.inputs.Unversioned) == 0 {
		return false
	}
	first, highest := "", uint64(0)
	for _, node := range append(slices.Clip(e.inputs.Nodes), e.self) {
		if score := hash(node, a); node != holder.Node && score > highest && e.inputs.MayHold(node, a) {
			first, highest = node, score
		}
	}
	return slices.Contains(e.inputs.Unversioned, first)
}
