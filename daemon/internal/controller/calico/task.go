// Package calico is the controller's task of sharing Calico's addresses with the nodes that have moved to Podway.
// It is the only part of Podway that writes to Calico's objects: IPAMBlocks, IPPools, and the annotations of a Node
// that never ran Calico. It tells all nodes the outcome in the annotation owned.InheritedAnnotation.
package calico

import (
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
	// poll is how often the objects are read that no watch follows.
	poll = 5 * time.Second
	// departureGrace lets the daemon of a node that has lost its announcement write that again.
	departureGrace = 5 * time.Second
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

// Start adds the part.
func (t *Task) Start(ctx context.Context, term *task.Term) {
	term.Foreign = model.Recognise
	s := &sharer{term: term, objects: objects{term.API}, departed: map[string]time.Time{}}
	runner := term.Parts.Add(reconcile.Spec{Name: "calico", Failure: Failed}, s)
	term.Cluster.OnChange(runner.Wake)
	s.blocks = kube.NewMirror(ctx, blockKind(term.API), convertBlock, runner.Wake)
}

// sharer is the part.
type sharer struct {
	term    *task.Term
	objects objects
	blocks  *kube.Mirror[model.Block]

	// The pools and the review were read at the time polled.
	polled    time.Time
	pools     []model.Pool
	review    foreign.Review
	reviewErr error
	// departed has, for each node that has left with grants, when its pods are to be looked at next.
	departed map[string]time.Time
}

// Sync publishes only what the API server has stored, so a node never issues an address before Calico knows.
func (s *sharer) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	result := reconcile.Result{Planned: true, Again: poll}
	now := s.term.Cluster.Get()
	var blocks []*model.Block
	_, synced := s.blocks.Each(func(_ kube.Key, b *model.Block) { blocks = append(blocks, b) })
	if now == nil || !synced {
		result.Waiting = true
		return result, s.blocks.Err()
	}
	if err := s.readPolled(ctx, now.Nodes); err != nil {
		return result, err
	}
	// Once Calico is being removed, its blocks no longer tell where its pods are. The Nodes stay as they are.
	if !slices.ContainsFunc(s.pools, func(p model.Pool) bool { return !p.IsPodways() }) {
		return result, nil
	}
	result.Report(Failed, s.reviewErr)
	if slices.ContainsFunc(now.Nodes, func(n *cluster.Node) bool { return n.Announced }) {
		result.Report(foreign.PolicyIgnored, s.review.Ignored())
	}
	poolsErr := s.addPools(ctx, now.Nodes)
	state := model.Addresses{Nodes: now.Nodes, Pools: s.pools, Blocks: blocks}
	claims, gaining := state.Claims()
	claimErr := s.objects.writeBlocks(ctx, claims)
	publishErr := s.publish(ctx, state, gaining)
	releaseErr := s.release(ctx, state)
	return result, errors.Join(poolsErr, claimErr, publishErr, releaseErr)
}

func (s *sharer) readPolled(ctx context.Context, nodes []*cluster.Node) (err error) {
	if time.Since(s.polled) < poll {
		return nil
	}
	s.pools, err = model.ListPools(ctx, s.term.API.GetJSON)
	if err != nil {
		return err
	}
	// The nodes that have moved need their addresses, even if some tenant's policy cannot be read.
	s.review, s.reviewErr = model.Review(ctx, s.term.API.GetJSON, nodes)
	s.polled = time.Now()
	return nil
}

// refusal is why no more nodes may move, or empty.
func (s *sharer) refusal() string {
	if s.reviewErr != nil {
		return "the controller cannot tell whether Podway can carry on with all of Calico's: " + s.reviewErr.Error()
	}
	if len(s.review.Obstacles) > 0 {
		return s.review.Obstacles[0]
	}
	return ""
}

func (s *sharer) addPools(ctx context.Context, nodes []*cluster.Node) error {
	for _, pool := range model.MissingPools(nodes, s.pools) {
		if err := s.objects.createPool(ctx, pool); err != nil {
			return err
		}
		s.pools = append(s.pools, pool)
	}
	return nil
}

func (s *sharer) publish(ctx context.Context, state model.Addresses, gaining map[string]bool) (err error) {
	shares := state.Shares()
	for _, n := range state.Nodes {
		share := shares[n.Name]
		share.Settled = n.Announced && (!gaining[n.Name] || n.Inherited != nil && n.Inherited.Settled)
		if !n.Announced {
			share.Refusal = s.refusal()
		}
		annotations := model.Annotations(n, share)
		if n.Inherited == nil || n.Inherited.String() != share.String() {
			annotations[owned.InheritedAnnotation] = share.String()
		}
		if len(annotations) > 0 {
			err = errors.Join(err, s.objects.annotate(ctx, n.Name, annotations))
		}
	}
	return err
}

// release frees the grants of the nodes that have left, as their pods go.
func (s *sharer) release(ctx context.Context, state model.Addresses) (err error) {
	departed := state.Departed()
	maps.DeleteFunc(s.departed, func(name string, _ time.Time) bool { return !departed[name] })
	for name := range departed {
		due, known := s.departed[name]
		if known && time.Now().Before(due) {
			continue
		}
		s.departed[name] = time.Now().Add(departureGrace)
		if !known {
			continue
		}
		addrs, complete, listErr := s.podAddrs(ctx, name)
		if complete {
			listErr = s.objects.writeBlocks(ctx, state.Release(name, addrs))
		}
		err = errors.Join(err, listErr)
	}
	for _, pool := range model.SparePools(state.Nodes, s.pools, state.Blocks) {
		err = errors.Join(err, s.objects.deletePool(ctx, pool))
		s.polled = time.Time{}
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
