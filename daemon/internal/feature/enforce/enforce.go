// Package enforce keeps the kernel in step with the cluster's NetworkPolicies,
// in a loop of its own. It writes the nftables table owned.PolicyTable, deletes
// conntrack entries of reused pod addresses, and answers the ADDs that wait for
// their rules. The table stays when the daemon stops.
package enforce

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	// Ignored means that policies exist and enforcement is switched off.
	Ignored problem.Kind = "NetworkPolicyIgnored"
	// NotEnforced means that the kernel's rules may lag behind the policies.
	NotEnforced problem.Kind = "NetworkPolicyNotEnforced"
	// Bypassed means that some traffic never meets the rules.
	Bypassed problem.Kind = "NetworkPolicyBypassed"
)

const (
	loopSource  problem.Source = "policy"
	flowsSource problem.Source = "policy flows"

	// recheckInterval is for what sends no event: a DEL, and kube-proxy's mode.
	recheckInterval = 10 * time.Second
	retryInterval   = 500 * time.Millisecond
	longestRest     = 100 * time.Millisecond
)

// Config is what an Enforcer needs.
type Config struct {
	// Client is nil where there is no API server, and so no policy.
	Client   *kube.Client
	NodeName string
	DataDir  string
	// Enabled false removes the rules, and reports any policy as ignored.
	Enabled  bool
	Problems *problem.List
	// SetWaitForPolicy durably stores nodestate.State.WaitForPolicy. It is not
	// called until the policies are known: the stored value must stand till then.
	SetWaitForPolicy func(bool) error
}

// Enforcer is the loop. Its methods are safe for concurrent use.
type Enforcer struct {
	cfg     Config
	synced  chan struct{}
	sweeper sweeper
	waiting waitingRoom
	eraser  eraser

	// wake asks for a pass soon, and urgent for one at once.
	wake, urgent wake.Signal
	tampered     atomic.Bool
	nodes        atomic.Pointer[[]policy.Node]
	enforced     atomic.Pointer[enforced]
}

// New returns an Enforcer that has touched nothing yet.
func New(cfg Config) *Enforcer {
	return &Enforcer{
		cfg: cfg, synced: make(chan struct{}), wake: wake.New(), urgent: wake.New(),
		sweeper: sweeper{problems: cfg.Problems, wake: wake.New()},
	}
}

// Synced is closed once the kernel and the node's state first match the policies.
func (e *Enforcer) Synced() <-chan struct{} { return e.synced }

// SetNodes tells the addresses of all nodes. No rule is written before the first call.
func (e *Enforcer) SetNodes(nodes []policy.Node) {
	old := e.nodes.Swap(&nodes)
	if old == nil || !slices.EqualFunc(*old, nodes, func(a, b policy.Node) bool {
		return a.Name == b.Name && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.TunnelAddrs, b.TunnelAddrs)
	}) {
		e.wake.Raise()
	}
}

// Run enforces until ctx ends. It fails only if it cannot start.
func (e *Enforcer) Run(parent context.Context) error {
	ctx, stop := context.WithCancel(parent)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()

	err := nft.Watch(ctx, func(c nft.Change) {
		if c.Affects(owned.PolicyTable) {
			e.tampered.Store(true)
			e.wake.Raise()
		}
	})
	if err != nil {
		return err
	}
	tasks.Go(func() { e.sweeper.run(ctx) })
	tasks.Go(func() { e.loop(ctx) })
	return gate.Serve(ctx, e.cfg.DataDir, e.admit)
}

func (e *Enforcer) loop(ctx context.Context) {
	r := newReconciler(ctx, e)
	defer r.table.writer.Close()
	markSynced := sync.OnceFunc(func() { close(e.synced) })
	for ctx.Err() == nil {
		start := time.Now()
		// Whoever waits by now has been recorded, so this pass will see it.
		waiters := e.waiting.all()
		result := r.pass(ctx)
		for _, w := range waiters {
			w.tell(result.judge(w.link))
		}
		e.cfg.Problems.Set(loopSource, append(result.problems, r.watchProblems()...)...)
		took := time.Since(start)
		slog.Debug("policy pass", "took", took, "error", result.err)

		var again <-chan time.Time
		switch {
		case result.err != nil:
			again = time.After(retryInterval)
		case result.view != nil:
			again = time.After(recheckInterval)
			fallthrough
		default:
			markSynced()
		}
		// In a busy cluster, resting lets changes gather. A waiting ADD cuts it short.
		rest := time.After(min(3*took, longestRest))
		select {
		case <-ctx.Done():
		case <-e.urgent:
		case <-again:
		case <-e.wake:
			select {
			case <-e.urgent:
			case <-rest:
			}
		}
	}
}
