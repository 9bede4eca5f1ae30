// Package allocator gives each Node that has no pod range a free one, on
// clusters where nothing else does. It runs once for a cluster, as "podwayd
// allocate-ranges", and writes only Nodes' ranges and Events.
package allocator

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
)

const writeTimeout = 15 * time.Second

// Problems of the allocator itself, which go to its log.
const (
	assignmentFailed problem.Kind = "RangeAssignmentFailed"
	partialCheck     problem.Kind = "ServiceRangesUnknown"
)

// run assigns ranges until ctx ends.
func run(ctx context.Context, client *kube.Client, book *ledger, log *slog.Logger) {
	var events *reconcile.Runner
	problems := problem.NewList(func(raised, _ []problem.Problem) {
		for _, p := range raised {
			log.Warn(p.Message, "kind", p.Kind)
		}
		events.Wake()
	})
	parts := reconcile.NewGroup(problems)
	events = parts.Add(reconcile.Spec{Name: "events"}, &kube.Events{
		Client: client, Current: func() []kube.Warning { return nodeWarnings(problems.All()) },
	})
	a := &assigner{client: client, book: book, log: log, feed: cluster.NewFeed()}
	runner := parts.Add(reconcile.Spec{Name: "ranges", Failure: assignmentFailed}, a)
	a.feed.OnChange(runner.Wake)
	go kube.Source{Client: client, Feed: a.feed, Problems: problems}.Run(ctx)
	parts.Run(ctx)
}

func nodeWarnings(problems []problem.Problem) (warnings []kube.Warning) {
	for _, p := range problems {
		if p.Peer != "" {
			warnings = append(warnings, kube.Warning{Subject: kube.NodeSubject(p.Peer), Problem: p})
		}
	}
	return warnings
}

// assigner is the part that writes the ranges.
type assigner struct {
	client *kube.Client
	book   *ledger
	log    *slog.Logger
	feed   *cluster.Feed
	view   *cluster.View
}

// Sync serves every Node that lacks a range. One that cannot be written does not stop the others.
func (a *assigner) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	a.view, _ = a.feed.Drain(a.view)
	if a.view == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	grants, starved := a.book.plan(a.view)
	result := reconcile.Result{Problems: starved}
	if why := a.view.Services.Partial; why != "" && len(a.book.reserved) == 0 {
		result.Report(partialCheck, fmt.Errorf("%s; pass --service-cidr to keep pod ranges out of it", why))
	}
	for _, g := range grants {
		err := write(ctx, a.client, g)
		if err == nil {
			a.log.Info("assigned pod ranges", "node", g.node, "ranges", g.ranges)
		} else if !apierrors.IsNotFound(err) {
			result.Report(assignmentFailed, fmt.Errorf("giving node %s the ranges %v: %w", g.node, g.ranges, err))
			result.Retry = true
		}
	}
	return result, nil
}

// write sets all families in one patch. The API server refuses it if the Node got other ranges meanwhile.
func write(ctx context.Context, client *kube.Client, g grant) error {
	ranges, err := json.Marshal(g.ranges)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"podCIDR":%q,"podCIDRs":%s}}`, g.ranges[0], ranges)
	return client.Core.Patch(types.MergePatchType).Resource("nodes").Name(g.node).Body(patch).Timeout(writeTimeout).
		Do(ctx).Error()
}
