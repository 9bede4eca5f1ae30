package names

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/daemon/internal/model/policy"
)

const (
	// An address is open for its record's lifetime, within these bounds.
	shortestLife, longestLife = time.Minute, 24 * time.Hour
	// inheritedLife is for an address that the last daemon opened, whose record is unknown.
	inheritedLife = 10 * time.Minute
	// mostOpenings is for each pod.
	mostOpenings = 1024
)

// Book holds the addresses that each pod has been given. Its zero value is ready. It is safe for concurrent use.
type Book struct {
	mu     sync.Mutex
	byLink map[string]*pod
	byAddr map[netip.Addr]*pod
	// changes are those that TakeChanges has not handed out yet, and changesWritten is closed once they are written.
	changes        Changes
	changesWritten chan struct{}
}

// Changes says of each opening whether it has been opened or closed.
type Changes map[policy.Opening]bool

type pod struct {
	link    string
	domains []policy.Domain
	until   map[policy.Opening]time.Time
	streams streams
	// written is closed once the kernel has the pod's latest opening.
	written chan struct{}
}

// Follow says which pods have rules with which domains, by link. It closes the
// addresses of all other pods and domains, and those whose time is over.
func (b *Book) Follow(locals []policy.Local, domains map[string][]policy.Domain, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.byLink
	for link, p := range before {
		for opening, until := range p.until {
			if until.Before(now) || !slices.Contains(domains[link], opening.Domain) {
				b.close(p, opening)
			}
		}
	}
	b.byLink, b.byAddr = map[string]*pod{}, map[netip.Addr]*pod{}
	for _, local := range locals {
		if len(domains[local.Link]) == 0 {
			continue
		}
		p := before[local.Link]
		if p == nil {
			p = &pod{link: local.Link, until: map[policy.Opening]time.Time{}}
		}
		p.domains, b.byLink[local.Link] = domains[local.Link], p
		for _, addr := range local.Addrs {
			b.byAddr[addr] = p
		}
	}
}

// Inherit keeps an opening that the last daemon made.
func (b *Book) Inherit(opening policy.Opening, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.byLink[opening.Link]; p != nil && slices.Contains(p.domains, opening.Domain) {
		b.open(p, opening, now.Add(inheritedLife))
	}
}

// IsOpen reports whether a pod may reach an address by a domain.
func (b *Book) IsOpen(opening policy.Opening) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.byLink[opening.Link]
	return p != nil && !p.until[opening].IsZero()
}

// Read takes a packet from cluster DNS to a pod. If written is not nil, the packet must wait until
// that is closed. A packet that is early follows a gap in a TCP stream, and must be dropped.
func (b *Book) Read(from packet.Packet, now time.Time) (written <-chan struct{}, early bool) {
	const udpHeader = 8
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.byAddr[from.Dst.Addr()]
	if p == nil {
		return nil, false
	}
	var messages [][]byte
	if from.Protocol == packet.TCP {
		messages, early = p.streams.read(from)
	} else if len(from.Transport) > udpHeader {
		messages = [][]byte{from.Transport[udpHeader:]}
	}
	for _, message := range messages {
		b.learn(p, ParseAnswer(message), now)
	}
	// A packet that teaches nothing waits too, since it may repeat one that is waiting.
	select {
	case <-p.written:
		p.written = nil
	default:
	}
	return p.written, early
}

// learn opens an answer's addresses for each domain that matches a name of its chain.
func (b *Book) learn(p *pod, a Answer, now time.Time) {
	for _, domain := range p.domains {
		if !slices.ContainsFunc(a.Chain, domain.Matches) {
			continue
		}
		for addr, lifetime := range a.Addrs {
			until := now.Add(min(max(lifetime, shortestLife), longestLife))
			b.open(p, policy.Opening{Link: p.link, Domain: domain, Addr: addr}, until)
		}
	}
}

// open makes room, if the pod has none, by closing the address that would end first.
func (b *Book) open(p *pod, opening policy.Opening, until time.Time) {
	old, known := p.until[opening]
	if !known && len(p.until) >= mostOpenings {
		b.close(p, p.firstToEnd())
	}
	if !known {
		b.note(opening, true)
		p.written = b.changesWritten
	}
	if until.After(old) {
		p.until[opening] = until
	}
}

func (p *pod) firstToEnd() (first policy.Opening) {
	var soonest time.Time
	for opening, until := range p.until {
		if soonest.IsZero() || until.Before(soonest) {
			first, soonest = opening, until
		}
	}
	return first
}

func (b *Book) close(p *pod, opening policy.Opening) {
	delete(p.until, opening)
	b.note(opening, false)
}

func (b *Book) note(opening policy.Opening, open bool) {
	if b.changes == nil {
		b.changes, b.changesWritten = Changes{}, make(chan struct{})
	}
	b.changes[opening] = open
}

// TakeChanges returns what has changed since the last call, at a cost that does not depend on what is
// open. The caller calls written once, when the kernel has the changes or cannot be given them.
func (b *Book) TakeChanges() (changes Changes, written func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	changes, waiting := b.changes, b.changesWritten
	b.changes, b.changesWritten = nil, nil
	if waiting == nil {
		return nil, func() {}
	}
	return changes, func() { close(waiting) }
}
