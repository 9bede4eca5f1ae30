package names

import (
	"maps"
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
}

type pod struct {
	link    string
	domains []policy.Domain
	until   map[policy.Opening]time.Time
	streams streams
	// unwritten has a channel for each batch of openings that the kernel lacks.
	// learned says that the last batch has not been handed out, and can still grow.
	unwritten []chan struct{}
	learned   bool
}

// Follow says which pods have rules with which domains, by link. All others are forgotten.
func (b *Book) Follow(locals []policy.Local, domains map[string][]policy.Domain) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.byLink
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
		p.open(opening, now.Add(inheritedLife))
	}
}

// Read takes a packet from cluster DNS to a pod. The pod may have it once written,
// unless that is nil, is closed. It must not have one that is early.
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
		p.learn(parseAnswer(message), now)
	}
	// A packet that teaches nothing may repeat one that is held.
	if len(p.unwritten) > 0 {
		written = p.unwritten[len(p.unwritten)-1]
	}
	return written, early
}

func (p *pod) learn(a answer, now time.Time) {
	for _, domain := range p.domains {
		if !domain.Matches(a.name) {
			continue
		}
		for addr, lifetime := range a.addrs {
			opening := policy.Opening{Link: p.link, Domain: domain, Addr: addr}
			if _, open := p.until[opening]; !open && !p.learned {
				p.unwritten, p.learned = append(p.unwritten, make(chan struct{})), true
			}
			p.open(opening, now.Add(min(max(lifetime, shortestLife), longestLife)))
		}
	}
}

// open makes room by closing what would end first.
func (p *pod) open(opening policy.Opening, until time.Time) {
	old, known := p.until[opening]
	if !known && len(p.until) >= mostOpenings {
		var first policy.Opening
		var soonest time.Time
		for other, end := range p.until {
			if soonest.IsZero() || end.Before(soonest) {
				first, soonest = other, end
			}
		}
		delete(p.until, first)
	}
	if until.After(old) {
		p.until[opening] = until
	}
}

// Openings returns what is open now. The caller calls written, before it asks again, if it has put them in the kernel.
func (b *Book) Openings(now time.Time) (openings map[policy.Opening]bool, written func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	openings = map[policy.Opening]bool{}
	served := map[*pod]int{}
	for _, p := range b.byLink {
		maps.DeleteFunc(p.until, func(_ policy.Opening, until time.Time) bool { return until.Before(now) })
		for opening := range p.until {
			openings[opening] = true
		}
		served[p], p.learned = len(p.unwritten), false
	}
	return openings, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		for p, count := range served {
			for _, waiting := range p.unwritten[:count] {
				close(waiting)
			}
			p.unwritten = p.unwritten[count:]
		}
	}
}
