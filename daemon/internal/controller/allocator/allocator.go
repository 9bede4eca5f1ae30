// Package allocator gives each Node that has no pod range a free one, on
// clusters where nothing else does. It runs once for a cluster, as "podwayd
// allocate-ranges", and writes only Nodes' ranges and Events.
package allocator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
)

const (
	retryPause   = 2 * time.Second
	writeTimeout = 15 * time.Second
)

// Problems of the allocator itself, which go to its log.
const (
	assignmentFailed problem.Kind = "RangeAssignmentFailed"
	partialCheck     problem.Kind = "ServiceRangesUnknown"
)

// run assigns ranges until ctx ends.
func run(ctx context.Context, client *kube.Client, book *ledger, log *slog.Logger) {
	changed := wake.New()
	feed := cluster.NewFeed(changed.Raise)
	problems := problem.NewList(func(raised, _ []problem.Problem) {
		for _, p := range raised {
			log.Warn(p.Message, "kind", p.Kind)
		}
	})
	// The allocator has no Node of its own, so its publisher never writes.
	go kube.Source{
		Client: client, Feed: feed, Problems: problems, Publisher: kube.NewPublisher(client, "", problems),
	}.Run(ctx)

	var view *cluster.View
	var retry <-chan time.Time
	events := recorders{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
		view, _ = feed.Drain(view)
		if view == nil {
			continue
		}
		grants, starved := book.plan(view)
		events.keep(ctx, client, starved)
		var others []problem.Problem
		if view.Services.Partial != "" && len(book.reserved) == 0 {
			others = append(others, problem.New(partialCheck, "%s; pass --service-cidr to keep pod ranges out of it",
				view.Services.Partial))
		}
		retry = nil
		for _, g := range grants {
			err := write(ctx, client, g)
			switch {
			case err == nil:
				log.Info("assigned pod ranges", "node", g.node, "ranges", g.ranges)
			case !apierrors.IsNotFound(err) && !errors.Is(err, context.Canceled):
				others = append(others, problem.New(assignmentFailed, "giving node %s the ranges %v: %v", g.node,
					g.ranges, err))
				retry = time.After(retryPause)
			}
		}
		problems.Set("assigning", append(others, starved...)...)
	}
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

// recorders each keep one problem's Event alive.
type recorders map[problem.Problem]context.CancelFunc

func (r recorders) keep(ctx context.Context, client *kube.Client, problems []problem.Problem) {
	current := map[problem.Problem]bool{}
	for _, p := range problems {
		current[p] = true
		if r[p] == nil {
			own, cancel := context.WithCancel(ctx)
			r[p] = cancel
			go client.RecordEvents(own, p.Peer, nil, func() []problem.Problem { return []problem.Problem{p} })
		}
	}
	for p, cancel := range r {
		if !current[p] {
			cancel()
			delete(r, p)
		}
	}
}
