package election

import (
	"net"
	"net/netip"
	"time"
)

// Anything on the link can send beats, so what is kept of them has limits.
const (
	mostUnknownPeers     = 64
	mostAddressesPerPeer = 1 << 16
)

// Peer is another node that has been heard on the link.
type Peer struct {
	Node string           `json:"node"`
	Ping netip.Addr       `json:"ping"`
	MAC  net.HardwareAddr `json:"mac"`
}

// peerKey has the address too, since two clusters on one link may have nodes of one name.
type peerKey struct {
	node string
	ping netip.Addr
}

type peer struct {
	Peer
	holds *list
	// collected is the list as it is being heard again, and nil while holds matches the peer's digest.
	collected            *list
	mismatchSince, asked time.Time
	// listed is when each address was last in a beat. It is nil unless the peer's beats have no version.
	listed map[netip.Addr]time.Time

	// heard is the time of its last beat, and pinged that of its kernel's last answer to a ping.
	heard, pinged time.Time
	// stopped says that its daemon said goodbye, or that it is known only from before this daemon started.
	stopped bool
	health  Health
	// healthSince is when it was first heard with that health, and worseSince since when that is worse than this
	// node's. worseSince is zero while it is not.
	healthSince, worseSince time.Time
	standsInFor             []netip.Addr

	// holdsKnownAddress is false for a node of another cluster.
	holdsKnownAddress bool
	// standingIn says that this node answers ARP and NDP with the peer's MAC.
	standingIn bool
}

// silent reports whether the peer's daemon is away or hangs.
func (p *peer) silent(now time.Time) bool { return p.stopped || now.Sub(p.heard) > pingAfter }

// lost reports whether neither the peer's daemon nor its kernel answers.
func (p *peer) lost(now time.Time) bool {
	return now.Sub(p.heard) >= lostAfter && now.Sub(p.pinged) >= lostAfter
}

// update takes a beat, and reports whether the peer's list has changed.
func (p *peer) update(b Beat, now time.Time) (changed bool) {
	if b.Health != p.health {
		p.health, p.healthSince, p.worseSince = b.Health, now, time.Time{}
	}
	p.heard, p.stopped, p.standsInFor = now, b.Stopping, b.StandsInFor
	changed = apply(b, p.holds)
	if b.Version == 0 {
		p.noteListed(b, now)
		return changed
	}
	p.listed = nil
	if p.holds.matches(b) {
		p.collected = nil
		return changed
	}
	if p.collected == nil {
		p.collected, p.mismatchSince = newList(nil), now
	}
	apply(b, p.collected)
	switch {
	case p.collected.matches(b):
		p.holds, p.collected = p.collected, nil
		return true
	case len(p.collected.ranks) >= b.Count: // it has an address whose release was missed
		p.collected = newList(nil)
	}
	return changed
}

func apply(b Beat, to *list) (changed bool) {
	for a, rank := range b.Holds {
		if len(to.ranks) < mostAddressesPerPeer {
			changed = to.set(a, rank) || changed
		}
	}
	for _, a := range b.Released {
		changed = to.remove(a) || changed
	}
	return changed
}

func (p *peer) noteListed(b Beat, now time.Time) {
	if p.listed == nil {
		p.listed, p.collected = map[netip.Addr]time.Time{}, nil
		for a := range p.holds.ranks {
			p.listed[a] = now
		}
	}
	for a := range b.Holds {
		if p.holds.has(a) {
			p.listed[a] = now
		}
	}
}

// dropUnlisted forgets the addresses that beats with no version have stopped listing.
func (p *peer) dropUnlisted() (changed bool) {
	for a, at := range p.listed {
		if p.heard.Sub(at) > lostAfter {
			delete(p.listed, a)
			changed = p.holds.remove(a) || changed
		}
	}
	return changed
}
