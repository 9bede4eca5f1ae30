// Package hostfw gets along with the machine's own firewall. It writes only
// accept rules, at the end of an iptables chain whose policy is DROP: for pods
// and Services in FORWARD, and for Services' health checks in INPUT. Whatever
// else blocks them it reports, with the command that lets them through.
package hostfw

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Blocked      problem.Kind = "HostFirewallBlocks"
	AcceptFailed problem.Kind = "HostFirewallNotOpened"
)

const (
	// pollEvery is for legacy iptables, which announces no change.
	pollEvery = 5 * time.Second
	// readingsApart is the least time between the two readings that have to agree.
	readingsApart = time.Second
	// longestRest bounds what a ruleset that is large and busy costs.
	longestRest = 30 * time.Second
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node        *feature.Node
	Network     *wake.Value[plan.Network]
	WireGuard   *wake.Value[plan.WireGuard]
	Proxy       *wake.Value[services.ProxyState]
	HealthPorts *wake.Value[[]uint16]
	// Egress says that the node may hold egress addresses.
	Egress bool
}

// Feature is getting along with the host's firewall, which is always on.
type Feature struct{ Inputs }

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{in} }

// Start adds one part that writes the accept rules, and one that looks for what else is in the way.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	a := &acceptPart{Feature: f}
	accepts := node.AddBeforePods(reconcile.Spec{Name: "accept rules", Failure: AcceptFailed}, a)
	f.Network.OnChange(accepts.Wake)
	f.WireGuard.OnChange(accepts.Wake)
	f.HealthPorts.OnChange(accepts.Wake)
	f.Proxy.OnChange(accepts.Wake)
	node.Kernel.OnTable(ruleset.FilterTable, accepts.Damaged)

	d := &diagnosisPart{accepts: a}
	diagnosis := node.Parts.Add(reconcile.Spec{Name: "host firewall", Failure: Blocked, LongestRest: longestRest}, d)
	changed := func() {
		d.due.Store(true)
		diagnosis.Wake()
	}
	a.applied.OnChange(changed)
	node.Kernel.OnTables(func(change nft.Change) {
		if harmless(change.Table) {
			return
		}
		if change.BaseChain || change.Table == "" {
			d.hooksKnown.Store(false)
		}
		changed()
	})
	return nil
}

// Remove takes away the accept rules.
func Remove(feature.Folders) (removed []string, err error) {
	chains, err := new(Node).writeAccepts()
	for _, chain := range chains {
		removed = append(removed, "accept rules in the "+chain)
	}
	return removed, err
}

// harmless names the tables that drop only what the cluster asked them to.
func harmless(table string) bool {
	return slices.Contains(owned.Tables(), table) || table == "kube-proxy" || table == "nat"
}

// acceptPart keeps the accept rules.
type acceptPart struct {
	*Feature
	// applied is the node as the rules were last written for it.
	applied wake.Value[Node]
	failing atomic.Bool
}

// Sync reports a failure as a problem, and not as an error: pods may start without these rules.
func (a *acceptPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	network, last := a.Network.Get(), a.applied.Get()
	if network == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	var peers []Member
	if !full && last != nil && slices.Equal(last.PodRanges, podRanges(network)) {
		peers = last.Peers // finding them costs a look at every peer
	}
	if len(peers) == 0 {
		peers = outermost(network.Peers)
	}
	want := describeNode(network, a.WireGuard.Get(), peers)
	want.Proxies, want.Egress = a.Proxy.Get() != nil, a.Egress
	if ports := a.HealthPorts.Get(); ports != nil {
		want.HealthPorts = *ports
	}
	result := reconcile.Result{Planned: !reflect.DeepEqual(want, last)}
	if !full && !result.Planned && !a.failing.Load() {
		return result, nil
	}
	chains, err := want.writeAccepts()
	for _, chain := range chains {
		slog.Info("updated the accept rules", "chain", chain)
		result.Note(true, chain)
	}
	result.Report(AcceptFailed, err)
	result.Retry = err != nil
	a.failing.Store(err != nil)
	if result.Planned {
		a.applied.Set(want)
	}
	return result, nil
}

// diagnosisPart reports what blocks pods, and writes nothing.
type diagnosisPart struct {
	accepts   *acceptPart
	diagnoser diagnoser
	// due says that the ruleset or the node has changed since the problems were found.
	due atomic.Bool
	// hooksKnown says that no base chain has appeared since they were listed.
	hooksKnown atomic.Bool
	lastRead   time.Time
	problems   []problem.Problem
}

// Sync reads the firewall once. The problems change only when two readings agree.
func (d *diagnosisPart) Sync(context.Context, bool) (reconcile.Result, error) {
	node := d.accepts.applied.Get()
	if node == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	if wait := readingsApart - time.Since(d.lastRead); wait > 0 {
		return reconcile.Result{Problems: d.problems, Again: wait}, nil
	}
	if due := d.due.Swap(false); !due && !ruleset.HasLegacy(nft.IPv4) && !ruleset.HasLegacy(nft.IPv6) {
		return reconcile.Result{Problems: d.problems, Again: pollEvery}, nil
	}
	relist := !d.hooksKnown.Swap(true)
	problems, err := d.diagnoser.diagnose(node, relist, !d.accepts.failing.Load())
	d.lastRead = time.Now()
	if err != nil {
		slog.Debug("reading the host's firewall", "error", err)
		d.hooksKnown.Store(false)
		d.due.Store(true)
		return reconcile.Result{Problems: d.problems, Retry: true}, nil
	}
	agreed := d.diagnoser.confirms(problems)
	if !agreed {
		d.due.Store(true)
		return reconcile.Result{Problems: d.problems, Again: readingsApart}, nil
	}
	d.problems = problems
	return reconcile.Result{Problems: d.problems, Again: pollEvery}, nil
}
