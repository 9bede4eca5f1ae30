// Package isolate cuts pods off from all but their own node, for "podwayctl
// isolate". It touches the list of package isolation, the nftables table
// owned.IsolateTable, eBPF programs on those pods' veths, and their conntrack entries.
package isolate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/isolation"
	"github.com/podway/podway/internal/owned"
)

const (
	// Incomplete is the problem of an isolation that could not be applied, or that a flush or a reboot would lift.
	Incomplete problem.Kind = "IsolationIncomplete"
	// PodIsolated is the reason of the Event on an isolated pod.
	PodIsolated problem.Kind = "PodIsolated"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
}

// Outputs are what other features may read.
type Outputs struct {
	// Isolated is nil while no pod of this node is cut off.
	Isolated *wake.Value[feature.Isolated]
}

// Feature keeps isolated pods cut off, and reports them.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{Isolated: new(wake.Value[feature.Isolated])}}
}

// Start adds the part that keeps the kernel in step with the list.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	k := &keeper{Feature: f, isolator: NewIsolator(node.Folders.Data)}
	k.last.Store(&outcome{})
	runner := node.Parts.Add(reconcile.Spec{Name: "isolation", Failure: Incomplete}, k)
	if node.API != nil {
		events := &publish.Events{Client: node.API, Host: node.NodeName, Current: k.warnings}
		k.events = node.Parts.Add(reconcile.Spec{Name: "isolation events"}, events)
	}
	node.Kernel.OnTable(owned.IsolateTable, runner.Damaged)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) {
		if k.last.Load().listed {
			runner.Wake()
		}
	})

	// podwayctl has changed the list, or the plugin has made a sandbox for a pod that is on it.
	syncNow := func() error {
		defer runner.Wake() // its pass reports the problems
		_, err := k.sync(false)
		return err
	}
	feature.Answer(node, "POST "+status.IsolationPath, func(*http.Request) ([]status.CutOff, error) {
		err := syncNow()
		return k.last.Load().pods, err
	})
	node.Go(func(ctx context.Context) error {
		return gate.ServeAt(ctx, owned.IsolateSocket(node.Folders.Data), func(_ context.Context, r gate.Request) error {
			return errors.Join(syncNow(), k.confirm(r.HostLink))
		})
	})

	node.Status.AddNode(func(s *status.Node) { s.Isolated = k.last.Load().pods })
	return node.Metrics.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "podway_isolated_pods", Help: "Pods of this node that podwayctl isolate has cut off.",
	}, func() float64 { return float64(len(k.last.Load().pods)) }))
}

// Remove takes away the table and the list. The programs have gone with the pods' links.
func Remove(folders feature.Folders) ([]string, error) {
	table, tableErr := feature.RemoveTable(owned.IsolateTable)
	files, err := feature.RemoveFiles(append(isolation.Paths(folders.Data), owned.IsolateSocket(folders.Data))...)
	return append(table, files...), errors.Join(tableErr, err)
}

// keeper is the daemon's part. It is safe for concurrent use.
type keeper struct {
	*Feature
	// events is nil with a cluster file.
	events *reconcile.Runner
	last   atomic.Pointer[outcome]

	mu       sync.Mutex
	isolator *Isolator
}

func (k *keeper) Sync(_ context.Context, full bool) (result reconcile.Result, err error) {
	before := k.last.Load()
	now, err := k.sync(full)
	result.Note(now.wrote, "the isolation of pods")
	result.Planned = len(before.sandboxes) != len(now.sandboxes)
	for _, pod := range now.pods {
		for _, weakness := range pod.Weaknesses {
			result.Problems = append(result.Problems,
				problem.New(Incomplete, "the pod %s is isolated, but %s", pod.Pod, weakness))
		}
	}
	return result, err
}

// sync makes the kernel match the list, and tells the rest of the daemon.
func (k *keeper) sync(full bool) (outcome, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, err := k.isolator.sync(full)
	if err != nil {
		err = fmt.Errorf("keeping pods isolated: %w", err)
		if !now.listed {
			return now, err // what is isolated is not known
		}
	}
	before := k.last.Swap(&now)
	logChanges(before.pods, now.pods, "pod is isolated")
	logChanges(now.pods, before.pods, "pod is no longer isolated")
	if len(before.pods)+len(now.pods) > 0 {
		k.Isolated.Set(forDrops(now))
		if k.events != nil {
			k.events.Wake()
		}
	}
	return now, err
}

func logChanges(before, now []status.CutOff, message string) {
	for _, pod := range now {
		if !slices.ContainsFunc(before, func(old status.CutOff) bool { return old.Pod == pod.Pod }) {
			slog.Info(message, "pod", pod.Pod.String())
		}
	}
}

// confirm fails unless the pod behind a link is isolated.
func (k *keeper) confirm(link string) error {
	if !slices.ContainsFunc(k.last.Load().sandboxes, func(s sandbox) bool { return s.HostLink == link }) {
		return fmt.Errorf("podwayd has not isolated the link %s", link)
	}
	return nil
}

// forDrops returns nil if no pod is isolated.
func forDrops(now outcome) *feature.Isolated {
	if len(now.sandboxes) == 0 {
		return nil
	}
	isolated := &feature.Isolated{Pods: map[netip.Addr]status.Ref{}, Since: map[status.Ref]time.Time{}}
	for _, pod := range now.pods {
		isolated.Since[pod.Pod] = pod.Since
	}
	for _, r := range now.records {
		for _, addr := range r.Addrs {
			isolated.Pods[addr] = sandbox{Record: r}.ref()
		}
	}
	isolated.Refused = func() (refused []feature.RefusedFlow) {
		for _, s := range now.sandboxes {
			refused = append(refused, refusedOn(kernelsAttacher(), s)...)
		}
		return refused
	}
	return isolated
}

func (k *keeper) warnings() (warnings []publish.Warning) {
	for _, pod := range k.last.Load().pods {
		warnings = append(warnings, publish.Warning{
			Subject: publish.Subject{
				APIVersion: "v1", Kind: "Pod", Namespace: pod.Pod.Namespace, Name: pod.Pod.Name, UID: pod.UID,
			},
			Problem: problem.New(PodIsolated, "an administrator isolated this pod at %s: only its node %s reaches "+
				`it, and it reaches nothing. "podwayctl isolate --undo %s" ends that`,
				pod.Since.Format(time.RFC3339), k.Node.NodeName, pod.Pod),
		})
	}
	return warnings
}
