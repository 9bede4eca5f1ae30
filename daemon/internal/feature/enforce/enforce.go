// Package enforce keeps the kernel in step with the cluster's policies. It writes
// the nftables table owned.PolicyTable, its copy and that of a dry run, deletes
// conntrack entries of reused pod addresses, and answers the ADDs that wait for
// their rules. The table stays when the daemon stops.
package enforce

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/gate"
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
	// NotUnderstood means that a part of a ClusterNetworkPolicy fails closed.
	NotUnderstood problem.Kind = "NetworkPolicyNotUnderstood"
	// NamesNotLearned means that the answers of cluster DNS are not read.
	NamesNotLearned problem.Kind = "DomainNamesNotLearned"
)

// recheckInterval is for what sends no event, such as a DEL.
const recheckInterval = 10 * time.Second

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes   *wake.Value[cluster.List[*cluster.Node]]
	Network *wake.Value[plan.Network]
}

// Outputs are what other features may read.
type Outputs struct {
	// Policy is set each time that the rules were written, and is nil while there are none.
	Policy *wake.Value[policy.InForce]
	// AwaitPolicy returns once Policy is as new as the policies that were read. It is nil if they are not enforced.
	AwaitPolicy func(context.Context) error
}

// Feature is the enforcement of NetworkPolicy. The parts and the waiting ADDs share it, so it is safe for
// concurrent use.
type Feature struct {
	Inputs
	Outputs

	runner      *reconcile.Runner
	spelling    spellingReporter
	remoteFlows remoteFlows
	waiting     waitingRoom
	localFlows  localFlows
	enforced    atomic.Pointer[enforced]
}

// New touches nothing.
func New(in Inputs) *Feature {
	f := &Feature{Inputs: in, Outputs: Outputs{Policy: new(wake.Value[policy.InForce])}}
	f.localFlows.dataDir = in.Node.Folders.Data
	if in.mode == modeOn {
		f.AwaitPolicy = f.awaitPass
	}
	return f
}

// Settings are the feature's flags.
type Settings struct {
	// modeOff removes the rules, and reports any policy as ignored.
	mode     mode
	otherDNS dnsServers
}

// Flags defines --network-policy and --cluster-dns.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	s.mode = modeOn
	flag := flags.VarPF(&s.mode, "network-policy", "", "enforce policies, or with dry-run only show what they refuse")
	flag.NoOptDefVal = string(modeOn)
	flags.Var(&s.otherDNS, "cluster-dns",
		"a DNS server whose answers count for domainNames, beside cluster DNS (repeatable)")
}

// Start adds the parts that write the rules and end stale flows, and serves the ADDs that wait.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	r := newReconciler(f)
	if gate.Required(node.Folders.Data) { // the last daemon has enforced policies since the node started
		exists, _ := r.table.writer.Exists() // the first pass meets the same error
		r.afterLapse = !exists
	}
	f.runner = node.AddBeforePods(reconcile.Spec{Name: "policy", Failure: NotEnforced}, r)
	if node.API != nil {
		r.policies = policywatch.WatchPolicies(ctx, node.API, f.runner.Wake)
	}
	if f.mode != modeOff {
		spec := reconcile.Spec{Name: "policy flows", Failure: NotEnforced, LongestRest: longestSweepRest}
		f.remoteFlows.runner, f.remoteFlows.rules = node.Parts.Add(spec, &f.remoteFlows), f.runner
		spec.Name = "policy addresses"
		f.localFlows.runner = node.Parts.Add(spec, &f.localFlows)
		f.Nodes.OnChange(f.runner.Wake)
		f.Network.OnChange(f.runner.Wake)
	}
	if f.mode == modeOn && node.API != nil {
		f.spelling.start(node)
	}
	node.Kernel.OnTable(owned.PolicyTable, f.runner.Damaged)
	node.Status.AddNode(f.describe)
	node.Go(func(ctx context.Context) error { return gate.Serve(ctx, node.Folders.Data, f.admit) })
	return nil
}

// Remove takes away the table, and what makes ADD wait. The table's copy has ended with the daemon.
func Remove(folders feature.Folders) ([]string, error) {
	markErr := gate.SetRequired(folders.Data, false)
	removed, err := feature.RemoveTable(owned.PolicyTable)
	return removed, errors.Join(err, markErr)
}
