// Package grow hands a node another pod range before it is full, and takes back one
// that has long been empty. It writes only the Nodes' annotation of extra ranges.
package grow

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// Failed is the problem of a Node that could not be written.
const Failed problem.Kind = "RangeAssignmentFailed"

const writeTimeout = 4 * time.Second

// Task grows nodes. --grow-cidr turns it on.
type Task struct {
	cidrs        []netip.Prefix
	releaseAfter time.Duration
}

// Flags defines the space to grow into.
func (t *Task) Flags(flags *pflag.FlagSet) {
	flags.Var(flagvalue.CIDRs(&t.cidrs), "grow-cidr",
		"give nodes that run short more ranges from this one, which no other allocator may use (repeatable)")
	flags.DurationVar(&t.releaseAfter, "release-after", 10*time.Minute,
		"how long a range from --grow-cidr stays empty before it is taken back")
}

// Check refuses space that is too small, or that podCIDRs come from.
func (t *Task) Check(settings task.Settings) (on bool, err error) {
	for _, cidr := range t.cidrs {
		if longest := cidr.Addr().BitLen() - 2; cidr.Bits() > longest {
			return false, fmt.Errorf("--grow-cidr %s has no room for a pod: it must be a /%d or larger", cidr, longest)
		}
		if i := slices.IndexFunc(settings.ClusterCIDRs, cidr.Overlaps); i >= 0 {
			return false, fmt.Errorf("--grow-cidr %s overlaps --cluster-cidr %s, which podCIDRs are cut from; "+
				"give it space of its own", cidr, settings.ClusterCIDRs[i])
		}
	}
	if t.releaseAfter <= 0 {
		return false, fmt.Errorf("--release-after is %s, and must be more than 0", t.releaseAfter)
	}
	return len(t.cidrs) > 0, nil
}

// Start adds the part.
func (t *Task) Start(_ context.Context, term *task.Term) {
	p := &part{term: term, ledger: newLedger(t.cidrs, t.releaseAfter, term.Settings)}
	term.Cluster.OnChange(term.Parts.Add(reconcile.Spec{Name: "growth", Failure: Failed}, p).Wake)
}

type part struct {
	term   *task.Term
	ledger *ledger
}

// Sync serves every node's demand. One that cannot be written does not stop the others.
func (p *part) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	now := p.term.Cluster.Get()
	if now == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	outcome := p.ledger.plan(now, time.Now())
	result := reconcile.Result{Problems: outcome.problems, Again: outcome.again}
	for _, c := range outcome.changes {
		if err := p.write(ctx, c); err != nil && !apierrors.IsNotFound(err) {
			result.Retry = true
			if !apierrors.IsConflict(err) {
				result.Report(Failed, fmt.Errorf("changing the extra ranges of node %s: %w", c.node, err))
			}
		}
	}
	return result, nil
}

// write reads the Node anew, and makes the change only if it is still called for and nobody writes in between.
func (p *part) write(ctx context.Context, c change) error {
	var node corev1.Node
	if err := p.term.API.Core.Get().Resource("nodes").Name(c.node).Timeout(writeTimeout).Do(ctx).
		Into(&node); err != nil {
		return err
	}
	if !c.due(kube.ConvertNode(&node)) {
		return nil
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{
		owned.ExtraRangesAnnotation: c.applyTo(node.Annotations[owned.ExtraRangesAnnotation]),
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := p.term.API.Core.Patch(types.MergePatchType).Resource("nodes").Name(c.node).Body(body)
	if err := request.Timeout(writeTimeout).Do(ctx).Error(); err != nil {
		return err
	}
	slog.Info("changed a node's extra ranges", "node", c.node, "range", c.prefix, "takenBack", c.takeBack)
	return nil
}

// applyTo keeps all other entries as a person wrote them. It returns nil if none is left.
func (c change) applyTo(annotation string) *string {
	entries := slices.DeleteFunc(strings.Split(annotation, ","), func(entry string) bool {
		r, err := cluster.ParseCIDR(entry)
		return strings.TrimSpace(entry) == "" || err == nil && r == c.prefix
	})
	if !c.takeBack {
		entries = append(entries, c.prefix.String())
	}
	if len(entries) == 0 {
		return nil
	}
	return new(strings.Join(entries, ","))
}
