package enforce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"sync"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

var errIncomplete = errors.New("it has not read all policies, Pods, Namespaces, Services and Nodes yet: " +
	"check that it reaches the API server")

// reconciler is the part that writes the rules.
type reconciler struct {
	*Feature
	// writing is held by a pass, and by the dnsReader while it writes the tables between passes.
	writing            sync.Mutex
	table, dryRunTable *table
	lister             podLister
	dns                *dnsReader
	nodes              nodes
	policies           *policywatch.Policies
	// pods is watched only while a policy exists.
	pods     *policywatch.Pods
	stopPods context.CancelFunc

	// compiled is from this revision of the policies.
	compiled *compiled
	revision policywatch.Revision
	// cluster is the view with no attachments, made from these inputs.
	cluster *policy.View
	inputs  inputs
	// view and applied are what the kernel's table was last made from.
	view    *policy.View
	applied *policy.Program
	// gated is what the node's state is known to say, if anything.
	gated *bool
	// afterLapse says that the last daemon's rules were gone when this one started.
	afterLapse bool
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
	// wrote says that the table was written whole, and repaired that no input called for it.
	wrote, repaired bool
	retry           bool
}

func outOfDate(err error) error { return fmt.Errorf("NetworkPolicy rules are out of date: %w", err) }

func notEnforced(err error) problem.Problem { return problem.New(NotEnforced, "%v", outOfDate(err)) }

func newReconciler(f *Feature) *reconciler {
	return &reconciler{Feature: f,
		table: newTable(f.Node.VXLANPort), dryRunTable: newDryRunTable(),
		lister: podLister{store: attachment.Open(f.Node.Folders.Data)},
	}
}

// Sync makes a pass, and tells the waiting ADDs how it ended.
func (r *reconciler) Sync(ctx context.Context, full bool) (reconcile.Result, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	if full {
		r.table.forget()
		r.absent = false
	}
	// Whoever waits by now has been recorded, so this pass will see it.
	waiters := r.waiting.all()
	res := r.pass(ctx)
	for _, w := range waiters {
		w.tell(res.judge(w.link))
	}
	outcome := reconcile.Result{
		Problems: append(res.problems, r.watchProblems()...), Planned: !res.repaired,
		Waiting: errors.Is(res.err, errIncomplete), Retry: res.retry,
	}
	outcome.Note(res.wrote, "nftables table "+owned.PolicyTable)
	if res.view != nil {
		outcome.Again = recheckInterval
	}
	if res.err != nil && !outcome.Waiting {
		return outcome, outOfDate(res.err)
	}
	return outcome, nil
}

// pass brings the kernel in step. While its picture is incomplete it changes
// no rule, so those of the last daemon stay in force.
func (r *reconciler) pass(ctx context.Context) result {
	if r.policies == nil {
		return r.standDown()
	}
	policies, revision, synced := r.policies.List()
	switch {
	case r.mode == modeOff:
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
	if r.compiled == nil || revision != r.revision {
		r.compiled, r.revision = compile(policies, r.mode), revision
		r.spelling.report(policies)
	}
	r.followDNS(ctx, r.compiled.hasDomains)
	if r.pods == nil {
		ctx, r.stopPods = context.WithCancel(ctx)
		r.pods = policywatch.WatchPods(ctx, r.Node.API, r.Node.NodeName, r.podsChanged)
	}
	// The gate closes before the records are read, and ADD looks at the gate
	// after it has written its record. So either ADD waits, or this pass sees it.
	gateErr := r.setGate(true)
	res := r.enforce()
	res.problems = append(res.problems, r.compiled.problems...)
	if err := r.table.logErr; err != nil {
		res.problems = append(res.problems, problem.New(feature.DropsNotShown,
			"the kernel takes the policy rules only without logging; load nft_log, nft_limit and nfnetlink_log: %v",
			err))
	}
	if gateErr != nil {
		res.problems = append(res.problems, notEnforced(gateErr))
		res.retry = true
	}
	if err := r.table.copy.err; err != nil {
		res.problems = append(res.problems, problem.New(Bypassed, "%v", err))
		res.retry = true
	}
	return res
}

// watchProblems reports watches that keep failing.
func (r *reconciler) watchProblems() []problem.Problem {
	if r.policies == nil || r.mode == modeOff {
		return nil
	}
	err := r.policies.Err()
	if err == nil && r.pods != nil {
		err = r.pods.Err()
	}
	if err != nil {
		return []problem.Problem{notEnforced(err)}
	}
	return nil
}

// podsChanged hurries if an ADD may be waiting for just this pod.
func (r *reconciler) podsChanged() {
	if len(r.waiting.all()) > 0 {
		r.runner.Hurry()
	} else {
		r.runner.Wake()
	}
}

func (r *reconciler) enforce() result {
	current := inputs{r.pods.Revision(), r.nodes.current(r.Nodes.Get(), r.Network.Get())}
	if r.cluster == nil || current != r.inputs {
		cluster, synced := r.pods.Cluster()
		if !synced || current.nodes == nil {
			return result{err: errIncomplete}
		}
		cluster.Nodes = *current.nodes
		r.cluster, r.inputs = policy.NewView(cluster, r.Node.NodeName, nil), current
	}
	admitted := r.localFlows.admitted()
	attachments, err := r.lister.list()
	if err != nil {
		return result{err: err}
	}
	held := addrSet{}
	for _, a := range attachments {
		for _, addr := range a.Addrs {
			held[addr] = true
		}
	}
	r.localFlows.setHeld(held, admitted)
	view := r.cluster.With(attachments)
	program := r.compiled.enforced
	elements := program.Refill(view, r.table.elements)
	all := elements // as they are with the policies of a dry run
	if r.compiled.dryRun != nil {
		all = r.compiled.dryRun.Refill(view, r.dryRunTable.elements)
	}
	var domains map[string][]policy.Domain
	if r.dns != nil {
		var written func()
		domains = all.Domains()
		all.Openings, written = r.dns.openings(view, domains)
		elements.Openings = all.Openings
		defer written() // also after a failure, since DNS must work all the same
	}
	r.absent = false
	before, answersBefore := r.table.elements, r.table.answers
	answers, answersWritten := r.remoteFlows.held()
	rewritten, err := r.table.apply(program, elements, answers)
	if err != nil {
		return result{err: err}
	}
	answersWritten()
	if rewritten {
		slog.Info("wrote the NetworkPolicy rules", "policies", r.compiled.policies)
	}
	now := newEnforced(r.compiled.policies, view, elements)
	now.inDryRun = r.compiled.inDryRun
	r.enforced.Store(now)
	if r.view != nil {
		vacated, local := r.vacatedElsewhere(view), now.addrs()
		if vacated.hasBackendOf(before.Nodes.HostPorts) { // any pod's flow to the hostPort must find the next backend
			local = held
		}
		r.remoteFlows.add(vacated, maps.Clone(local))
	}
	repaired := rewritten && r.applied == program && maps.Equal(answers, answersBefore) &&
		reflect.DeepEqual(elements, before)
	r.view, r.applied = view, program
	res := result{program: program, view: view, wrote: rewritten, repaired: repaired}
	r.Policy.Set(&policy.InForce{
		Enforced: program, DryRun: r.compiled.dryRun, View: view, IsOpen: r.dns.isOpen, AfterLapse: r.afterLapse,
	})
	if err := r.tryOut(all); err != nil {
		res.problems = append(res.problems, problem.New(feature.DropsNotShown, "%v", err))
	}
	if r.dns == nil {
		return res
	}
	if err := r.dns.divert(domains, r.otherDNS); err != nil {
		res.problems = append(res.problems,
			problem.New(NamesNotLearned, "rules with domainNames may open no new address: %v", err))
	}
	return res
}

// vacatedElsewhere leaves out this node's addresses, which are those of localFlows.
func (r *reconciler) vacatedElsewhere(view *policy.View) addrSet {
	vacated := addrSet{}
	for _, addr := range view.Vacated(r.view) {
		if r.view.Owner(addr).Node != r.Node.NodeName {
			vacated[addr] = true
		}
	}
	return vacated
}

// standDown leaves a node that pays nothing for policy.
func (r *reconciler) standDown() result {
	if r.pods != nil {
		r.stopPods()
		r.localFlows.reset()
		r.endDryRun()
		r.spelling.report(nil)
		r.stopDNS()
		r.Policy.Set(nil)
	}
	r.pods, r.compiled, r.cluster, r.view, r.lister.started = nil, nil, nil, nil, false
	r.applied, r.nodes, r.afterLapse = nil, nodes{}, false
	r.enforced.Store(nil)
	if !r.absent {
		existed, err := r.table.remove()
		if err != nil {
			return result{err: err}
		}
		r.absent = true
		if existed {
			slog.Info("removed the NetworkPolicy rules")
		}
	}
	if err := r.setGate(false); err != nil {
		return result{err: err}
	}
	return result{}
}

func (r *reconciler) setGate(closed bool) error {
	if r.gated != nil && *r.gated == closed {
		return nil
	}
	r.gated = nil
	markErr := gate.SetRequired(r.Node.Folders.Data, closed)
	_, stateErr := r.Node.State.Update(func(s *nodestate.State) { s.WaitForPolicy = closed })
	if err := errors.Join(markErr, stateErr); err != nil {
		return fmt.Errorf("telling the plugin whether new pods wait for their rules: %w", err)
	}
	r.gated = &closed
	return nil
}
