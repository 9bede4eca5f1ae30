// Package addresses gives each LoadBalancer Service an address of each of its
// families. It writes only the Services' status, which is its only lasting record.
package addresses

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
)

// The problems that this package reports.
const (
	Failed  problem.Kind = "LoadBalancerAssignmentFailed"
	Full    problem.Kind = "LoadBalancerRangesFull"
	Overlap problem.Kind = "LoadBalancerRangeOverlap"
	Refused problem.Kind = "LoadBalancerAddressRefused"
	Rival   problem.Kind = "LoadBalancerStatusOverwritten"
)

const (
	writeTimeout = 4 * time.Second
	// restoreEvery keeps this controller and a rival from overwriting a status as fast as they can.
	restoreEvery = time.Second
)

// Task gives out the addresses. --load-balancer-cidr turns it on.
type Task struct{ ranges balancer.Ranges }

// Flags defines the ranges.
func (t *Task) Flags(flags *pflag.FlagSet) {
	flags.Var(&t.ranges, "load-balancer-cidr",
		"give LoadBalancer Services addresses from this prefix, or from FIRST-LAST (repeatable)")
}

// Check finds nothing wrong: an overlap costs only the addresses in it, and is an Event.
func (t *Task) Check(task.Settings) (on bool, err error) { return len(t.ranges) > 0, nil }

// Start watches the Services, and adds the part.
func (t *Task) Start(ctx context.Context, term *task.Term) {
	p := &part{term: term, ranges: t.ranges, restoredAt: map[string]time.Time{}}
	p.warnings.Set(new([]publish.Warning))
	term.Warnings = append(term.Warnings, func() []publish.Warning { return *p.warnings.Get() })
	p.runner = term.Parts.Add(reconcile.Spec{Name: "addresses", Failure: Failed}, p)
	term.Cluster.OnChange(p.runner.Wake)
	p.services = kube.NewMirror(ctx, term.API.Services, convert, p.runner.Wake)
}

type part struct {
	term     *task.Term
	runner   *reconcile.Runner
	ranges   balancer.Ranges
	ledger   ledger
	warnings wake.Value[[]publish.Warning]
	// restoredAt is when each Service's status was last taken back from a rival, by UID.
	restoredAt map[string]time.Time
	// pool was made from poolOf.
	pool     pool
	poolOf   *task.Cluster
	services *kube.Mirror[service]
}

// Sync writes every status that differs. One that cannot be written does not stop the others.
func (p *part) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	var all []*service
	_, known := p.services.Each(func(_ kube.Key, s *service) { all = append(all, s) })
	refusal := p.services.Err()
	if !apierrors.IsForbidden(refusal) {
		refusal = nil // the watch on Nodes reports an outage
	}
	now := p.term.Cluster.Get()
	if !known || now == nil || refusal != nil {
		return reconcile.Result{Waiting: true}, refusal
	}
	if now != p.poolOf {
		p.pool, p.poolOf = newPool(p.ranges, now, p.term.Settings), now
	}
	changes, warnings := p.ledger.plan(all, p.pool, time.Now())
	p.warnings.Set(&warnings)
	var result reconcile.Result
	for _, w := range warnings {
		result.Problems = append(result.Problems, w.Problem)
	}
	maps.DeleteFunc(p.restoredAt, func(_ string, at time.Time) bool { return time.Since(at) >= restoreEvery })
	for _, c := range changes {
		if _, tooSoon := p.restoredAt[c.service.uid]; tooSoon && c.restores {
			result.Again = restoreEvery / 4
			continue
		}
		if c.restores {
			p.restoredAt[c.service.uid] = time.Now()
		}
		// After a conflict the watch brings the Service's later version.
		if err := p.write(ctx, c); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			result.Report(Failed, fmt.Errorf("writing the status of Service %s: %w", c.service.Ref, err))
			result.Retry = true
		}
	}
	return result, nil
}

// write is refused if the Service has changed since it was read.
func (p *part) write(ctx context.Context, c change) error {
	var ingress []corev1.LoadBalancerIngress
	for _, a := range c.addrs {
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: a.String()})
	}
	list, err := json.Marshal(ingress)
	if err != nil {
		return err
	}
	status := fmt.Sprintf(`"loadBalancer":{"ingress":%s}`, list)
	if now := time.Now(); c.restores || c.service.restored.counts(now) {
		condition, err := json.Marshal(restoredCondition(c.addrs, now))
		if err != nil {
			return err
		}
		status += fmt.Sprintf(`,"conditions":[%s]`, condition)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{%s}}`, c.service.version, status)
	request := p.term.API.Core.Patch(types.StrategicMergePatchType).Namespace(c.service.Namespace).
		Resource("services").Name(c.service.Name).SubResource("status").Param("fieldManager", fieldManager).Body(patch)
	if err := request.Timeout(writeTimeout).Do(ctx).Error(); err != nil {
		return err
	}
	slog.Info("gave a Service its addresses", "service", c.service.Ref, "addresses", c.addrs)
	return nil
}
