// Package allocator gives each Node that has no pod range a free one, on
// clusters where nothing else does. It writes only Nodes' ranges and Events.
package allocator

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/controller/task"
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

// assigner is the part that writes the ranges.
type assigner struct {
	term *task.Term
	book *ledger
}

// Sync serves every Node that lacks a range. One that cannot be written does not stop the others.
func (a *assigner) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	now := a.term.Cluster.Get()
	if now == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	grants, starved := a.book.plan(now)
	result := reconcile.Result{Problems: starved}
	if why := now.Services.Partial; why != "" && len(a.book.reserved) == 0 {
		result.Report(partialCheck, fmt.Errorf("%s; pass --service-cidr to keep pod ranges out of it", why))
	}
	for _, g := range grants {
		err := write(ctx, a.term.API, g)
		if err == nil {
			slog.Info("assigned pod ranges", "node", g.node, "ranges", g.ranges)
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
