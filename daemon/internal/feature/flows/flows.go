// Package flows records the connections of the node's pods. eBPF programs count them in the kernel, by their two
// ends and their port. The daemon names and judges what they have counted, and appends it to the history in the
// data folder. The feature changes no packet, and the programs end with the daemon.
package flows

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/spf13/pflag"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/history"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/workloadwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// NotRecorded is the problem of flows that are not counted, not named or not written.
const NotRecorded problem.Kind = "FlowsNotRecorded"

// Settings are the feature's flags.
type Settings struct {
	enabled    bool
	historyMiB int64
}

// Flags defines --flows and --flows-history-mib.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.enabled, "flows", false, "record the connections of pods, for podwayctl flows and map")
	flags.Int64Var(&s.historyMiB, "flows-history-mib", 64, "the most `MiB` that the history of flows takes on disk")
}

// Check refuses a size that cannot work.
func (s *Settings) Check() error {
	const most = 1024
	if s.historyMiB < 1 || s.historyMiB > most {
		return fmt.Errorf("--flows-history-mib is %d, and must be from 1 to %d", s.historyMiB, most)
	}
	return nil
}

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes    *wake.Value[cluster.List[*cluster.Node]]
	Policy   *wake.Value[policy.InForce]
	Isolated *wake.Value[feature.Isolated]
	// Drops returns the packets that this node has logged as refused after a time.
	Drops func(after time.Time) []status.Drop
}

// Feature is the record of flows.
type Feature struct {
	Inputs
	tally func() (*tally, error)

	started   time.Time
	directory *directory
	judge     judge
	metrics   *metrics
	runner    *reconcile.Runner
	// failure is why flows are not counted or not written, or empty.
	failure atomic.Pointer[string]
	// caveat is why some of the flows that are recorded are wrong, or empty.
	caveat atomic.Pointer[string]
}

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{Inputs: in, tally: sync.OnceValues(newTally)} }

// Tally returns the eBPF map in which the fast path is to count what it carries, or nil if there is none.
func (f *Feature) Tally() *ebpf.Map {
	if !f.enabled {
		return nil
	}
	if counters, err := f.tally(); err == nil {
		return counters.Map
	}
	return nil
}

// Start adds the part that lists the pods and starts the recorder. While the feature is off, a history stays.
func (f *Feature) Start(ctx context.Context) error {
	if !f.enabled {
		return nil
	}
	node := f.Node
	f.started, f.directory, f.metrics = time.Now(), newDirectory(node.NodeName), newMetrics(node.Metrics)
	f.failure.Store(new(""))
	f.caveat.Store(new(""))
	p := &part{Feature: f, store: attachment.Open(node.Folders.Data), ready: make(chan *recorder, 1)}
	if node.API != nil {
		p.watchFailure = workloadwatch.Watch{
			OnPod:     func(before, after *workload.Pod) { f.directory.changePod(before, after, time.Now()) },
			OnService: func(before, after *services.Service) { f.directory.changeService(before, after, time.Now()) },
		}.Start(ctx, node.API)
	}
	// Pods wait for the first pass, so that their first connections are counted. That pass never fails.
	f.runner = node.AddBeforePods(reconcile.Spec{Name: "flows", Failure: NotRecorded}, p)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { f.runner.Wake() })
	f.judge.setRules(nil, f.started)
	f.Policy.OnChange(func() { f.judge.setRules(f.Policy.Get(), time.Now()) })
	node.Go(func(ctx context.Context) error {
		select {
		case r := <-p.ready:
			r.run(ctx)
		case <-ctx.Done():
		}
		return nil
	})

	feature.Answer(node, "GET "+status.FlowsPath, func(*http.Request) (status.Recording, error) {
		return status.Recording{Failure: *f.failure.Load(), Caveat: *f.caveat.Load()}, nil
	})
	feature.Answer(node, "POST "+status.FlowsKnowPath, func(r *http.Request) (bool, error) {
		var name status.Ref
		err := json.NewDecoder(r.Body).Decode(&name)
		return f.directory.knows(name), err
	})
	return nlsock.Subscription{Groups: []int{unix.RTNLGRP_LINK}, Each: f.noteLink, Lost: f.runner.Wake}.Start(ctx)
}

// noteLink learns of a pod from its link's events, since the pod may be gone before a pass lists it.
func (f *Feature) noteLink(_ uint16, event []byte) {
	if index, record, isPod := attachment.FromLinkEvent(event); isPod {
		f.directory.glimpseLocal(index, localPodOf(record), time.Now())
	} else if bytes.Contains(event, []byte(machine.IPVSLink)) {
		f.runner.Hurry()
	}
}

func localPodOf(r attachment.Record) localPod {
	return localPod{Ref: status.Ref{Namespace: r.Pod.Namespace, Name: r.Pod.Name}, addrs: r.Addrs}
}

func (f *Feature) setFailure(err error) {
	text := textOf(err)
	if *f.failure.Swap(&text) != text {
		f.runner.Wake()
	}
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Remove deletes the history.
func Remove(folders feature.Folders) (removed []string, err error) {
	dir := owned.FlowsDir(folders.Data)
	paths, listErr := history.Files(dir)
	removed, err = feature.RemoveFiles(paths...)
	if err := unix.Rmdir(dir); err == nil { // a folder with foreign files stays
		removed = []string{"folder " + dir}
	}
	return removed, errors.Join(listErr, err)
}

type part struct {
	*Feature
	store        *attachment.Store
	watchFailure func() error
	// ready takes the recorder, once it could be made.
	ready chan *recorder
	// hooks is set from then on.
	hooks *hooks
}

// Sync tells the directory of the node's pods. It reports failures as problems, since they must not hold up pods.
func (p *part) Sync(_ context.Context, full bool) (result reconcile.Result, _ error) {
	listErr := p.listPods(&result)
	result.Report(NotRecorded, listErr)
	if p.hooks == nil && (full || *p.failure.Load() == "") {
		if err := p.startRecorder(); err != nil {
			p.setFailure(err)
		}
	}
	if failure := *p.failure.Load(); failure != "" {
		result.Report(NotRecorded, errors.New(failure))
	}
	result.Report(NotRecorded, p.followIPVS())
	if p.watchFailure != nil && p.watchFailure() != nil {
		result.Report(NotRecorded, fmt.Errorf("flows may lack the names of pods and Services: %w", p.watchFailure()))
	}
	return result, nil
}

func (p *part) startRecorder() error {
	writer, err := history.NewWriter(owned.FlowsDir(p.Node.Folders.Data), p.Node.NodeName, p.historyMiB<<20)
	if err != nil {
		return fmt.Errorf("no flow is recorded: %w", err)
	}
	r := &recorder{Feature: p.Feature, history: writer}
	r.tally, err = p.tally()
	if err == nil {
		r.hooks, err = attach(r.tally)
	}
	if err != nil {
		return fmt.Errorf("no flow is recorded, which takes Linux 6.4 with BTF, and CAP_SYS_ADMIN: %w", err)
	}
	p.hooks = r.hooks
	p.ready <- r
	return nil
}

// followIPVS acts once kube-proxy has made the link of its IPVS mode.
func (p *part) followIPVS() (err error) {
	if _, linkErr := netlink.LinkByName(machine.IPVSLink); linkErr == nil && p.hooks != nil {
		err = p.hooks.followIPVS()
	}
	p.caveat.Store(new(textOf(err)))
	return err
}

func (p *part) listPods(result *reconcile.Result) error {
	records, err := p.store.List()
	if err != nil {
		return fmt.Errorf("flows may lack the names of this node's pods: %w", err)
	}
	pods := map[int]localPod{}
	for _, r := range records {
		if r.Adding {
			result.Again = kernelwatch.PodGather
		}
		if link, err := netlink.LinkByName(r.HostLink); err == nil { // else the pod is coming or going
			pods[link.Attrs().Index] = localPodOf(r)
		}
	}
	p.directory.setLocal(pods, time.Now())
	return nil
}
