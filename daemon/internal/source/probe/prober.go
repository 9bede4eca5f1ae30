// Package probe finds out whether a path to a peer carries pod addresses. A
// probe is an ICMP echo from the first address of this node's pod range to an
// address of the peer's, which the peer's kernel answers. The package changes
// nothing in the kernel.
package probe

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// Prober probes a set of peers' ranges. It is safe for concurrent use.
type Prober struct {
	wake wake.Signal

	mu      sync.Mutex
	tracker tracker
	link    int
	own     []netip.Prefix
	sockets map[bool]*Socket // by whether they are IPv6
}

// New returns a prober that asks each range at an address. It calls changed, which
// must not block or call back, when a range becomes proven or stops being so.
func New(address func(netip.Prefix) netip.Addr, changed func(netip.Prefix)) *Prober {
	return &Prober{
		wake: wake.New(), sockets: map[bool]*Socket{},
		tracker: tracker{targets: map[netip.Addr]*target{}, address: address, changed: changed},
	}
}

// Bind makes probes leave from the node's first range of each family, and by a link unless that is 0.
func (p *Prober) Bind(link int, own []netip.Prefix) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if link == p.link && slices.Equal(own, p.own) {
		return nil
	}
	for _, s := range p.sockets {
		s.Close()
	}
	clear(p.sockets)
	p.link, p.own = link, nil
	for _, r := range own {
		if p.sockets[r.Addr().Is6()] != nil {
			continue
		}
		socket, err := Listen(link, owned.ProbeAddr(r), Handlers{Answered: p.answered})
		if err != nil {
			return err
		}
		p.sockets[r.Addr().Is6()] = socket
	}
	p.own = own
	return nil
}

func (p *Prober) answered(from netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.answered(from, time.Now())
	p.wake.Raise()
}

// Add starts probing a range, unless it is probed already.
func (p *Prober) Add(r netip.Prefix, proven bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.add(r, proven, time.Now())
	p.wake.Raise()
}

// Remove stops probing a range and forgets it.
func (p *Prober) Remove(r netip.Prefix) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.remove(r)
}

// Proven returns the verdict on a range.
func (p *Prober) Proven(r netip.Prefix) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.tracker.targets[p.tracker.address(r)]
	return t != nil && t.proven
}

// Run sends probes until ctx ends.
func (p *Prober) Run(ctx context.Context) {
	defer func() { _ = p.Bind(0, nil) }()
	timer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-timer.C:
		}
		p.mu.Lock()
		to, again := p.tracker.next(time.Now())
		socket := p.sockets[to.Is6()]
		p.mu.Unlock()
		if to.IsValid() && socket != nil {
			socket.Send(to)
			time.Sleep(time.Second / Rate)
		}
		timer.Reset(time.Until(again))
	}
}
