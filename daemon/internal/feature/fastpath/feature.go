package fastpath

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"reflect"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// Failed is the problem of a fast path that the kernel supports, yet could not be set up.
const Failed problem.Kind = "FastPathFailed"

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Network *wake.Value[plan.Network]
	Ready   *wake.Latch
	// Tally returns the map in which carried bytes are to be counted, or nil.
	Tally func() *ebpf.Map
	// ServesEgress says that the node has a range of egress addresses.
	ServesEgress bool
	Egress       *wake.Value[feature.EgressWay]
}

// Feature is the fast path.
type Feature struct{ Inputs }

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{in} }

// Settings are the feature's flags.
type Settings struct{ enabled bool }

// Flags defines --fast-path.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.enabled, "fast-path", true, "shorten established flows with eBPF, where the kernel can")
}

// Start adds the part. It runs once the node takes pods, since loading the programs takes a second.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	p := &part{Feature: f, path: newPath(string(node.Folders.Sysctls)), store: attachment.Open(node.Folders.Data)}
	p.status.Store(&status.FastPath{State: status.FastPathOff})
	node.Status.AddNode(func(s *status.Node) { s.FastPath = *p.status.Load() })
	// At once: an earlier daemon's programs could carry flows past the rules of encryption, or past this one's tally.
	if !f.enabled || node.UsesWireGuard() || f.Tally() != nil {
		if _, err := Remove(node.Folders); err != nil { // if the fault lasts, the part below reports it
			slog.Warn("handing connections back to the normal path", "error", err)
		}
	}
	// An error recurs in routing, which writes the same file and reports it.
	_, _ = node.State.Update(func(s *nodestate.State) {
		s.FastPathConflist = ""
		if f.enabled {
			s.FastPathConflist = filepath.Join(node.Folders.CNIConf, owned.Conflist)
		}
	})
	spec := reconcile.Spec{Name: "fast path", Failure: Failed}
	if !f.enabled {
		node.ClearAway(spec, Remove)
		return nil
	}
	p.describeInherited()
	p.path.tally, p.path.servesEgress = f.Tally(), f.ServesEgress
	spec.After, spec.Gather = []*wake.Latch{f.Ready}, kernelwatch.PodGather
	runner := node.Parts.Add(spec, p)
	node.Parts.Add(reconcile.Spec{Name: "closed connections", Failure: Failed, After: spec.After},
		sweeper{node.Folders.Sysctls})
	wake.OnChangeOf(f.Network, linksOf, runner.Wake)
	wake.OnChangeOf(f.Network, peersOf, runner.Disturbed)
	f.Egress.OnChange(runner.Wake)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { runner.Disturbed() })
	node.Kernel.OnTable(owned.FastPathTable, runner.Damaged)
	return p.path.Watch(ctx, runner.Disturbed, runner.Wake)
}

// Remove takes away the programs and the table.
func Remove(folders feature.Folders) (removed []string, err error) {
	table, path := nft.NewWriter(owned.FastPathTable), newPath(string(folders.Sysctls))
	defer table.Close()
	defer path.Close()
	existed, _ := table.Exists() // Remove meets the same error
	err = path.Remove()
	if err != nil || !existed {
		return nil, err
	}
	return []string{"eBPF programs and nftables table inet " + owned.FastPathTable}, nil
}

type part struct {
	*Feature
	path    *Path
	store   *attachment.Store
	applied Desired
	status  atomic.Pointer[status.FastPath]
}

// describeInherited sets the status until the first pass. An earlier daemon's programs carry flows meanwhile.
func (p *part) describeInherited() {
	if pods, ok := inherited(); ok {
		p.status.Store(&status.FastPath{State: status.FastPathOn, Pods: pods})
	}
}

// Sync gives each finished attachment, the uplink and the tunnel their programs.
func (p *part) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	if full {
		p.path.Forget()
	}
	var result reconcile.Result
	want := desired(p.Network.Get(), p.Egress.Get())
	records, listErr := p.store.List()
	for _, r := range records {
		if r.Adding {
			result.Again = kernelwatch.PodGather
		} else if r.Bandwidth.IsZero() {
			want.Pods = append(want.Pods, Pod{Veth: r.HostLink, Addrs: r.Addrs})
		}
	}
	outcome, err := p.path.Apply(want)
	result.Planned = !reflect.DeepEqual(want, p.applied)
	result.Note(outcome.Wrote, "nftables table "+owned.FastPathTable)
	p.applied = want

	now := &status.FastPath{State: status.FastPathState(outcome.State), Reason: outcome.Reason, Pods: outcome.Pods}
	was := p.status.Swap(now)
	if was.State != now.State || was.Reason != now.Reason {
		slog.Info("fast path", "state", now.State, "reason", now.Reason)
	}
	return result, errors.Join(err, listErr)
}
