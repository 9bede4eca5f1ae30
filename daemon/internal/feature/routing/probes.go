package routing

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/source/probe"
)

// probes keeps the prober's targets in step with the peers, and carries its verdicts into the plan's input.
type probes struct {
	prober *probe.Prober

	mu sync.Mutex
	// changed are the ranges whose verdict the plan has not seen.
	changed []netip.Prefix
}

func startProbes(node *feature.Node, wake func()) *probes {
	p := &probes{}
	p.prober = probe.New(func(r netip.Prefix) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed = append(p.changed, r)
		wake()
	})
	node.Go(func(ctx context.Context) error {
		p.prober.Run(ctx)
		return nil
	})
	return p
}

func (p *probes) bind(in *plan.Input, local *plan.Local) error {
	var from []netip.Prefix
	if in.Mode == plan.ModeAuto && !in.Encrypt {
		from = local.Covered
	}
	if err := p.prober.Bind(in.Host.Underlay.Index, from); err != nil {
		return fmt.Errorf("all peers stay tunnelled: %w", err)
	}
	return nil
}

// takeVerdicts updates the input, and returns the names of the nodes that have to be planned again.
func (p *probes) takeVerdicts(in *plan.Input) (names []string) {
	p.mu.Lock()
	changed := p.changed
	p.changed = nil
	p.mu.Unlock()
	for _, r := range changed {
		if p.prober.Proven(r) {
			in.Proven[r] = true
		} else {
			delete(in.Proven, r)
		}
		for other, n := range in.View.RangesOverlapping(r) {
			if other == r {
				names = append(names, n.Name)
			}
		}
	}
	return names
}

func (p *probes) replacePeers(in *plan.Input, old, next []*plan.Peer) {
	probed := plan.Ranges{}
	for _, peer := range next {
		for _, r := range peer.Ranges {
			if r.Probed {
				probed[r.Prefix] = r.Reason == plan.ProbesPass
			}
		}
	}
	for _, peer := range old {
		for _, r := range peer.Ranges {
			if _, stays := probed[r.Prefix]; r.Probed && !stays {
				p.prober.Remove(r.Prefix)
				delete(in.Proven, r.Prefix)
			}
		}
	}
	for r, proven := range probed {
		p.prober.Add(r, proven)
		if proven {
			in.Proven[r] = true
		}
	}
}
