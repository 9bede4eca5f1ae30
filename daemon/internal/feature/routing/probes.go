package routing

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/source/probe"
	"github.com/podway/podway/internal/owned"
)

// pathProbes proves one kind of path. It keeps a prober's targets in step with the
// peers, and carries the verdicts into the plan's input.
type pathProbes struct {
	prober *probe.Prober
	// proven is the set in the plan's input.
	proven plan.Ranges
	// target is the address in a range that answers on this path, and probed says whether a range is asked.
	target func(netip.Prefix) netip.Addr
	probed func(plan.Range) bool

	mu sync.Mutex
	// changed are the ranges whose verdict the plan has not seen.
	changed []netip.Prefix
}

// probes are those of the direct path and, in the permissive step, of the encrypted one.
type probes struct{ direct, encrypted *pathProbes }

func startProbes(node *feature.Node, in *plan.Input, wake func()) probes {
	in.Proven, in.ProvenEncrypted = plan.Ranges{}, plan.Ranges{}
	p := probes{direct: &pathProbes{
		proven: in.Proven, target: owned.ProbeAddr, probed: func(r plan.Range) bool { return r.Probed },
	}}
	if node.Encryption == plan.EncryptionPermissive {
		p.encrypted = &pathProbes{
			proven: in.ProvenEncrypted, target: owned.NodeAddr,
			probed: func(r plan.Range) bool { return r.ProbeEncrypted },
		}
	}
	for _, path := range p.all() {
		path.start(node, wake)
	}
	return p
}

func (p probes) all() []*pathProbes {
	if p.encrypted == nil {
		return []*pathProbes{p.direct}
	}
	return []*pathProbes{p.direct, p.encrypted}
}

func (p probes) bind(in *plan.Input, local *plan.Local) error {
	var from []netip.Prefix
	if in.Mode == plan.ModeAuto && !in.OnlyEncrypted() {
		from = local.Probing()
	}
	// Bound to the uplink, these neither leave nor return through the tunnel.
	if err := p.direct.prober.Bind(in.Host.Underlay.Index, from); err != nil {
		return fmt.Errorf("all peers stay tunnelled: %w", err)
	}
	if p.encrypted == nil {
		return nil
	}
	// Routes keep these on WireGuard, both ways.
	if err := p.encrypted.prober.Bind(0, local.Probing()); err != nil {
		return fmt.Errorf("no encrypted path can be proved: %w", err)
	}
	return nil
}

func (p *pathProbes) start(node *feature.Node, wake func()) {
	p.prober = probe.New(p.target, func(r netip.Prefix) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed = append(p.changed, r)
		wake()
	})
	node.Go(func(ctx context.Context) error {
		p.prober.Run(ctx)
		return nil
	})
}

// takeVerdicts updates the input, and returns the names of the nodes that have to be planned again.
func (p *pathProbes) takeVerdicts(in *plan.Input) (names []string) {
	p.mu.Lock()
	changed := p.changed
	p.changed = nil
	p.mu.Unlock()
	for _, r := range changed {
		if p.prober.Proven(r) {
			p.proven[r] = true
		} else {
			delete(p.proven, r)
		}
		for other, n := range in.View.RangesOverlapping(r) {
			if other == r {
				names = append(names, n.Name)
			}
		}
	}
	return names
}

func (p *pathProbes) replacePeers(old, next []*plan.Peer) {
	stay := p.targets(next)
	for r := range p.targets(old) {
		if !stay[r] {
			p.prober.Remove(r)
			delete(p.proven, r)
		}
	}
	for r := range stay {
		p.prober.Add(r, p.proven[r])
	}
}

// forgetOthers drops what was inherited about ranges that are not probed.
func (p *pathProbes) forgetOthers(peers []*plan.Peer) {
	targets := p.targets(peers)
	maps.DeleteFunc(p.proven, func(r netip.Prefix, _ bool) bool { return !targets[r] })
}

func (p *pathProbes) targets(peers []*plan.Peer) plan.Ranges {
	ranges := plan.Ranges{}
	for _, peer := range peers {
		for _, r := range peer.Ranges {
			if p.probed(r) {
				ranges[r.Prefix] = true
			}
		}
	}
	return ranges
}
