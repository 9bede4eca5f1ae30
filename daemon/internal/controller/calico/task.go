// Package calico is the controller's task of sharing Calico's addresses with the nodes that have moved to Podway.
// It is the only part of Podway that writes to Calico's objects: IPAMBlocks, IPPools, and the annotations of a Node
// that never ran Calico. It tells all nodes the outcome in the annotation owned.InheritedAnnotation.
package calico

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/flagvalue"
	model "github.com/podway/podway/daemon/internal/model/calico"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// Failed is the problem of a pass that could not read or write.
const Failed problem.Kind = "CalicoSharingFailed"

const (
	// retryAfter is the pause before a node's failed writes are tried again.
	retryAfter = 2 * time.Second
	// departureGrace lets the daemon of a node that has lost its announcement write that again.
	departureGrace = 5 * time.Second
	// longestPause bounds the growing time between two looks at the pods of a node that has returned.
	longestPause = 10 * time.Minute
)

// Task is turned on by --take-over=calico.
type Task struct{ network string }

// Flags defines --take-over.
func (t *Task) Flags(flags *pflag.FlagSet) {
	flags.Var(flagvalue.OneOf(&t.network, "none", "calico"), "take-over",
		"share the addresses of this network's allocator with the nodes that have moved to Podway")
}

// Check has nothing to refuse.
func (t *Task) Check(task.Settings) (on bool, err error) { return t.network == "calico", nil }

// Start adds a part for the addresses, and one that warns of Calico's own policies.
func (t *Task) Start(ctx context.Context, term *task.Term) {
	term.Foreign = model.Recognise
	s := &sharer{term: term, objects: objects{term.API}, departed: map[string]departure{}}
	addresses := term.Parts.Add(reconcile.Spec{Name: "calico", Failure: Failed}, s)
	policies := term.Parts.Add(reconcile.Spec{Name: "calico policies"}, reconcile.Func(s.warnOfPolicies))
	term.Cluster.OnChange(addresses.Wake)
	term.Cluster.OnChange(policies.Wake)
	s.watches = startWatches(ctx, term.API, addresses.Wake, policies.Wake)
}

// sharer is the part for the addresses.
type sharer struct {
	term    *task.Term
	objects objects
	watches watches

	// last is what the pass before saw, and failed names the nodes whose writes failed in it.
	last   model.Addresses
	failed map[string]bool
	// departed has the nodes that have left, and hold grants that may come free.
	departed map[string]departure
}

// departure says when a node was first seen to have left, and when its pods are to be looked at next.
type departure struct{ since, due time.Time }

func (s *sharer) warnOfPolicies(context.Context, bool) (result reconcile.Result, _ error) {
	now := s.term.Cluster.Get()
	if now != nil && slices.ContainsFunc(now.Nodes, func(n *cluster.Node) bool { return n.Announced }) {
		result.Report(foreign.PolicyIgnored, foreign.Ignored(s.watches.policies()))
	}
	result.Report(Failed, errors.Join(s.watches.namespaced.Err(), s.watches.global.Err()))
	return result, nil
}

// Sync publishes only what the API server has stored, so a node never issues an address before Calico knows.
func (s *sharer) Sync(ctx context.Context, full bool) (reconcile.Result, error) {
	result := reconcile.Result{Planned: true}
	now := s.term.Cluster.Get()
	state, synced, malformed := s.watches.addresses()
	if now == nil || !synced {
		result.Waiting = true
		return result, s.watches.err()
	}
	state.Nodes = now.Nodes
	touched, all := state.Touched(s.last)
	s.last = state
	// Once Calico is being removed, its blocks no longer tell where its pods are. The Nodes stay as they are.
	if !slices.ContainsFunc(state.Pools, func(p model.Pool) bool { return !p.IsPodways() }) {
		return result, nil
	}
	part := state
	if !full && !all {
		maps.Copy(touched, s.failed)
		part = state.For(touched)
	}
	s.failed = map[string]bool{}
	shareErr := s.share(ctx, part)
	s.noteDepartures(part)
	shareErr = cmp.Or(shareErr, s.forgetReturns(ctx, part))
	releaseErr := s.release(ctx, state)
	// An error would hold back the changes of all other nodes.
	result.Report(Failed, errors.Join(s.watches.err(), malformed, shareErr, releaseErr))
	if shareErr != nil || releaseErr != nil || len(s.departed) > 0 {
		result.Again = retryAfter
	}
	return result, nil
}

// share claims addresses for the nodes that a covers, and publishes theirs.
func (s *sharer) share(ctx context.Context, a model.Addresses) (err error) {
	var unpooled []netip.Prefix
	for _, pool := range model.MissingPools(a.Covered(), a.Pools) {
		err = cmp.Or(err, s.objects.createPool(ctx, pool))
		unpooled = append(unpooled, pool.Spec.CIDR)
	}
	claims, gaining := a.Claims()
	err = cmp.Or(err, s.objects.writeBlocks(ctx, claims))
	claimsFailed, shares := err != nil, a.Shares()
	for _, n := range a.Covered() {
		awaitsPool := slices.ContainsFunc(n.Ranges, func(r netip.Prefix) bool { return slices.Contains(unpooled, r) })
		waits := awaitsPool || gaining[n.Name]
		share := shares[n.Name]
		share.Settled = n.Announced && (!waits || n.Inherited != nil && n.Inherited.Settled)
		publishErr := s.publish(ctx, n, share)
		if publishErr != nil || claimsFailed && waits {
			s.failed[n.Name], err = true, cmp.Or(err, publishErr)
		}
	}
	return err
}

func (s *sharer) publish(ctx context.Context, n *cluster.Node, share *cluster.Inherited) error {
	annotations := model.Annotations(n, share)
	if n.Inherited == nil || n.Inherited.String() != share.String() {
		annotations[owned.InheritedAnnotation] = share.String()
	}
	if len(annotations) == 0 {
		return nil
	}
	return s.objects.annotate(ctx, n.Name, annotations)
}

func (s *sharer) noteDepartures(a model.Addresses) {
	departed := a.Departed()
	maps.DeleteFunc(s.departed, func(name string, _ departure) bool { return a.Covers(name) && !departed[name] })
	for name := range departed {
		if _, known := s.departed[name]; !known {
			s.departed[name] = departure{time.Now(), time.Now().Add(departureGrace)}
		}
	}
}

// forgetReturns removes the list of a node that has nothing left to free, or that has moved again and outdates it.
func (s *sharer) forgetReturns(ctx context.Context, a model.Addresses) (err error) {
	for _, n := range a.Covered() {
		if _, holdsGrants := s.departed[n.Name]; holdsGrants || n.Returned == nil {
			continue
		}
		if removeErr := s.objects.removeAnnotation(ctx, n.Name, owned.ReturnedAnnotation); removeErr != nil {
			s.failed[n.Name], err = true, cmp.Or(err, removeErr)
		}
	}
	return err
}

// release frees the grants of the nodes that have left, as their pods go.
func (s *sharer) release(ctx context.Context, state model.Addresses) (err error) {
	for name, d := range s.departed {
		if time.Now().Before(d.due) {
			continue
		}
		d.due = time.Now().Add(min(max(time.Since(d.since)/4, departureGrace), longestPause))
		s.departed[name] = d
		addrs, complete, listErr := s.podAddrs(ctx, name)
		if n := state.Nodes.Find(name); !complete && n != nil && n.Returned != nil {
			addrs, complete = n.Returned.Pods, true
		}
		if complete && listErr == nil {
			listErr = s.objects.writeBlocks(ctx, state.For(map[string]bool{name: true}).Release(name, addrs))
		}
		err = cmp.Or(err, listErr)
	}
	for _, pool := range model.SparePools(state.Nodes, state.Pools, state.Blocks) {
		err = cmp.Or(err, s.objects.deletePool(ctx, pool))
	}
	return err
}

// podAddrs is not complete while a pod of the node has yet to report its address.
func (s *sharer) podAddrs(ctx context.Context, node string) (addrs []netip.Addr, complete bool, err error) {
	var pods corev1.PodList
	err = s.term.API.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+node).
		Timeout(kube.RequestTimeout).Do(ctx).Into(&pods)
	if err != nil {
		return nil, false, fmt.Errorf("listing the pods of node %s: %w", node, err)
	}
	for _, pod := range pods.Items {
		if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if len(pod.Status.PodIPs) == 0 {
			return nil, false, nil
		}
		for _, ip := range pod.Status.PodIPs {
			addr, _ := netip.ParseAddr(ip.IP) // the API server has checked it
			addrs = append(addrs, addr)
		}
	}
	return addrs, true, nil
}
