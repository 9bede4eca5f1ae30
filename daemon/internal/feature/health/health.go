// Package health finds out from packets whether peers are reached. It sends an
// ICMP echo along the path that pods take to each peer, which the peer's kernel
// answers. When that fails it asks the peer's own address too, and so tells a path
// that is cut from a peer that is down. It changes nothing in the kernel.
package health

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/probe"
	"github.com/podway/podway/daemon/internal/wake"
)

// Unavailable is the problem of probes that cannot be sent.
const Unavailable problem.Kind = "ProbesUnavailable"

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node    *feature.Node
	Network *wake.Value[plan.Network]
	Routed  *wake.Latch
}

// Outputs are what other features may read.
type Outputs struct {
	// Silent names the peers that have a problem in the plan, and do not answer on their path.
	Silent *wake.Value[map[string]bool]
	// PeersReached opens once the node is not known to be cut off from all its peers.
	PeersReached *wake.Latch
}

// Feature is the probing of all paths, which is always on.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{Silent: new(wake.Value[map[string]bool]), PeersReached: wake.NewLatch()}}
}

// Start adds the part. It runs once the routes are in place.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	p := &part{Feature: f, tracker: newTracker(), sockets: map[netip.Addr]*probe.Socket{}}
	p.runner = node.Parts.Add(reconcile.Spec{Name: "peer probes", After: []*wake.Latch{f.Routed}}, p)
	f.Network.OnChange(p.runner.Wake)
	node.Status.AddNode(p.describe)
	node.Status.AddPeers(p.describePeers)
	return nil
}

type part struct {
	*Feature
	runner *reconcile.Runner
	// sockets are by their source address.
	sockets    map[netip.Addr]*probe.Socket
	socketsErr error

	mu      sync.Mutex
	tracker *tracker
}

// Sync sends the probe that is due, if any, and reports what the answers so far show.
func (p *part) Sync(context.Context, bool) (reconcile.Result, error) {
	network, now := p.Network.Get(), time.Now()
	p.mu.Lock()
	p.tracker.network = network
	due, again := p.tracker.next(now)
	result := reconcile.Result{Problems: p.tracker.problems(now), Again: again}
	cutOff := !p.PeersReached.IsOpen() && p.tracker.mayBeCutOff(now)
	silent := p.tracker.silentAndTroubled()
	p.mu.Unlock()

	if due.path.IsValid() {
		p.socketsErr = p.send(due, network)
	}
	result.Report(Unavailable, p.socketsErr)
	if !cutOff || p.socketsErr != nil {
		p.PeersReached.Open()
	}
	if last := p.Silent.Get(); last == nil || !maps.Equal(*last, silent) {
		p.Silent.Set(&silent)
	}
	return result, nil
}

func (p *part) send(due request, network *plan.Network) error {
	// The tunnel's source also hears that a peer's port is closed, so it is opened first.
	source := network.Host.TunnelSource
	if due.node.IsValid() && due.node.Is6() != source.Is6() {
		source = network.Host.Addr(due.node.Is6())
	}
	own, err := p.socket(source)
	if err != nil {
		return err
	}
	path, err := p.socket(probe.Unspecified(due.path.Is6()))
	if err != nil {
		return err
	}
	path.Send(due.path)
	if due.node.IsValid() {
		own.Send(due.node)
	}
	return nil
}

func (p *part) socket(source netip.Addr) (*probe.Socket, error) {
	if socket := p.sockets[source]; socket != nil {
		return socket, nil
	}
	for old, socket := range p.sockets {
		if replaced := !old.IsUnspecified() && !source.IsUnspecified() && old.Is6() == source.Is6(); replaced {
			socket.Close()
			delete(p.sockets, old)
		}
	}
	socket, err := probe.Listen(0, source, probe.Handlers{Answered: p.answered, Refused: p.refused})
	if err == nil {
		p.sockets[source] = socket
	}
	return socket, err
}

func (p *part) answered(from netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if news := p.tracker.answered(from, time.Now()); news {
		p.runner.Wake()
	}
}

func (p *part) refused(port netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.refused(port)
}
