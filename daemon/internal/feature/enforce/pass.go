package enforce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/internal/attachment"
)

// ipvsLink is where kube-proxy in IPVS mode puts the Services' addresses.
const ipvsLink = "kube-ipvs0"

var errIncomplete = errors.New("it has not read all NetworkPolicies, Pods, Namespaces and Nodes yet: check that it " +
	"reaches the API server")

// reconciler is the state that only the loop touches.
type reconciler struct {
	*Enforcer
	table    *table
	roster   roster
	policies *policywatch.Policies
	// pods is watched only while a policy exists.
	pods     *policywatch.Pods
	stopPods context.CancelFunc

	// program was compiled from this revision of the policies.
	program  *policy.Program
	revision uint64
	// cluster is the view with no attachments, made from these inputs.
	cluster *policy.View
	inputs  inputs
	// view is what the kernel's elements were last made from.
	view *policy.View
	// gated is what the node's state is known to say, if anything.
	gated *bool
	// absent says that the kernel is known to have no table.
	absent bool
}

type inputs struct {
	podsRevision uint64
	nodes        *[]policy.Node
}

// result is how a pass ended. With neither an error nor a view, nothing is enforced.
type result struct {
	err      error
	program  *policy.Program
	view     *policy.View
	problems []problem.Problem
}

func failure(err error) result {
	return result{
		err: err, problems: []problem.Problem{problem.New(NotEnforced, "NetworkPolicy rules are out of date: %v", err)},
	}
}

func newReconciler(ctx context.Context, e *Enforcer) *reconciler {
	r := &reconciler{Enforcer: e, table: newTable(), roster: roster{store: attachment.Open(e.cfg.DataDir)}}
	if e.cfg.Client != nil {
		r.policies = policywatch.WatchPolicies(ctx, e.cfg.Client, e.wake.Raise)
	}
	return r
}

// pass brings the kernel in step. While its picture is incomplete it changes
// no rule, so those of the last daemon stay in force.
func (r *reconciler) pass(ctx context.Context) result {
	if r.tampered.Swap(false) {
		r.table.forget()
		r.absent = false
	}
	if r.policies == nil {
		return r.standDown()
	}
	policies, revision, synced := r.policies.List()
	switch {
	case !r.cfg.Enabled:
		res := r.standDown()
		if len(policies) > 0 {
			res.problems = append(res.problems, problem.New(Ignored,
				"NetworkPolicies exist and are being ignored, because podwayd runs with --network-policy=false: "+
					"remove the flag, unless another program enforces them"))
		}
		return res
	case !synced:
		return result{err: errIncomplete}
	case len(policies) == 0:
		return r.standDown()
	}
	if r.program == nil || revision != r.revision {
		r.program, r.revision = policy.Compile(policies), revision
	}
	if r.pods == nil {
		ctx, r.stopPods = context.WithCancel(ctx)
		r.pods = policywatch.WatchPods(ctx, r.cfg.Client, r.cfg.NodeName, r.podsChanged)
	}
	// The gate closes before the records are read, and ADD looks at the gate
	// after it has written its record. So either ADD waits, or this pass sees it.
	gateErr := r.setGate(true)
	res := r.enforce(len(policies))
	if gateErr != nil {
		res.problems = append(res.problems, failure(gateErr).problems...)
	}
	if _, err := netlink.LinkByName(ipvsLink); err == nil {
		res.problems = append(res.problems, problem.New(Bypassed,
			"kube-proxy runs in IPVS mode (link %s exists), where connections through a Service look like the node's "+
				"own and pass every ingress policy: run kube-proxy in iptables or nftables mode, and delete the link",
			ipvsLink))
	}
	return res
}

// watchProblems reports watches that keep failing.
func (r *reconciler) watchProblems() []problem.Problem {
	if r.policies == nil || !r.cfg.Enabled {
		return nil
	}
	err := r.policies.Err()
	if err == nil && r.pods != nil {
		err = r.pods.Err()
	}
	if err != nil {
		return failure(err).problems
	}
	return nil
}

// podsChanged hurries if an ADD may be waiting for just this pod.
func (r *reconciler) podsChanged() {
	if len(r.waiting.all()) > 0 {
		r.urgent.Raise()
	} else {
		r.wake.Raise()
	}
}

func (r *reconciler) enforce(policyCount int) result {
	if now := (inputs{r.pods.Revision(), r.nodes.Load()}); r.cluster == nil || now != r.inputs {
		cluster, synced := r.pods.Cluster()
		if !synced || now.nodes == nil {
			return result{err: errIncomplete}
		}
		cluster.Nodes = *now.nodes
		r.cluster, r.inputs = policy.NewView(cluster, r.cfg.NodeName, nil), now
	}
	attachments, err := r.roster.list()
	if err != nil {
		return failure(err)
	}
	view := r.cluster.With(attachments)
	elements := r.program.Refill(view, r.table.elements)
	r.absent = false
	rewritten, err := r.table.apply(r.program, elements)
	if err != nil {
		return failure(err)
	}
	if rewritten {
		slog.Info("wrote the NetworkPolicy rules", "policies", policyCount)
	}
	now := newEnforced(policyCount, view, elements)
	r.enforced.Store(now)
	if r.view != nil {
		r.sweeper.add(r.vacatedElsewhere(view), now.addrs())
	}
	r.view = view
	return result{program: r.program, view: view}
}

// vacatedElsewhere leaves out this node's addresses, whose flows go at their next ADD.
func (r *reconciler) vacatedElsewhere(view *policy.View) addrSet {
	vacated := addrSet{}
	for _, addr := range view.Vacated(r.view) {
		if r.view.Owner(addr).Node != r.cfg.NodeName {
			vacated[addr] = true
		}
	}
	return vacated
}

// standDown leaves a node that pays nothing for policy.
func (r *reconciler) standDown() result {
	if r.pods != nil {
		r.stopPods()
	}
	r.pods, r.program, r.cluster, r.view, r.roster.started = nil, nil, nil, nil, false
	r.enforced.Store(nil)
	if !r.absent {
		existed, err := r.table.remove()
		if err != nil {
			return failure(err)
		}
		if r.absent = true; existed {
			slog.Info("removed the NetworkPolicy rules")
		}
	}
	if err := r.setGate(false); err != nil {
		return failure(err)
	}
	return result{}
}

func (r *reconciler) setGate(closed bool) error {
	if r.gated != nil && *r.gated == closed {
		return nil
	}
	r.gated = nil
	if err := r.cfg.SetWaitForPolicy(closed); err != nil {
		return fmt.Errorf("telling the plugin whether new pods wait for their rules: %w", err)
	}
	r.gated = &closed
	return nil
}
