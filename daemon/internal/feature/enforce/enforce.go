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
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/policywatch"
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

// recheckInterval is for what sends no event: a DEL, and kube-proxy's mode.
const recheckInterval = 10 * time.Second

// Feature is the enforcement of NetworkPolicy.
type Feature struct {
	mode     mode
	otherDNS dnsServers
}

// Flags defines --network-policy and --cluster-dns.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	f.mode = modeOn
	flag := flags.VarPF(&f.mode, "network-policy", "", "enforce policies, or with dry-run only show what they refuse")
	flag.NoOptDefVal = string(modeOn)
	flags.Var(&f.otherDNS, "cluster-dns",
		"a DNS server whose answers count for domainNames, beside kube-dns (repeatable)")
}

// enforcer is what the parts and the waiting ADDs share. It is safe for concurrent use.
type enforcer struct {
	// modeOff removes the rules, and reports any policy as ignored.
	mode     mode
	otherDNS dnsServers
	node     *feature.Node
	runner   *reconcile.Runner

	sweeper  sweeper
	waiting  waitingRoom
	eraser   eraser
	enforced atomic.Pointer[enforced]
}

// Start adds the parts that write the rules and end stale flows, and serves the ADDs that wait.
func (f *Feature) Start(ctx context.Context, node *feature.Node) error {
	e := &enforcer{mode: f.mode, otherDNS: f.otherDNS, node: node, eraser: eraser{dataDir: node.Folders.Data}}
	r := newReconciler(e)
	e.runner = node.AddBeforePods(reconcile.Spec{Name: "policy", Failure: NotEnforced}, r)
	if node.API != nil {
		r.policies = policywatch.WatchPolicies(ctx, node.API, e.runner.Wake)
	}
	if f.mode != modeOff {
		spec := reconcile.Spec{Name: "policy flows", Failure: NotEnforced, LongestRest: longestSweepRest}
		e.sweeper.runner, e.sweeper.rules = node.Parts.Add(spec, &e.sweeper), e.runner
		spec.Name = "policy addresses"
		e.eraser.runner = node.Parts.Add(spec, &e.eraser)
		node.Nodes.OnChange(e.runner.Wake)
		node.Network.OnChange(e.runner.Wake)
	}
	if f.mode == modeOn && node.TakeOver != nil {
		node.TakeOver.Enforce = e.awaitPass
	}
	node.Kernel.OnTable(owned.PolicyTable, e.runner.Damaged)
	node.Status.AddNode(e.describe)
	node.Go(func(ctx context.Context) error { return gate.Serve(ctx, node.Folders.Data, e.admit) })
	return nil
}

// Remove takes away the table, and what makes ADD wait. The table's copy has ended with the daemon.
func (*Feature) Remove(folders feature.Folders) ([]string, error) {
	markErr := gate.SetRequired(folders.Data, false)
	removed, err := feature.RemoveTable(owned.PolicyTable)
	return removed, errors.Join(err, markErr)
}
