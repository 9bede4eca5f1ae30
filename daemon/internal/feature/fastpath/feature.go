package fastpath

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"reflect"
	"sync/atomic"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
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

// Feature is the fast path.
type Feature struct{ enabled bool }

// Flags defines --fast-path.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.enabled, "fast-path", true, "shorten established flows with eBPF, where the kernel can")
}

// Start adds the part. It runs once the node takes pods, since loading the programs takes a second.
func (f *Feature) Start(ctx context.Context, node *feature.Node) error {
	p := &part{node: node, path: New(string(node.Folders.Sysctls)), store: attachment.Open(node.Folders.Data)}
	p.status.Store(&status.FastPath{State: status.FastPathOff})
	node.Status.AddNode(func(s *status.Node) { s.FastPath = *p.status.Load() })
	if !f.enabled || node.UsesWireGuard() {
		// At once: an earlier daemon's programs could carry flows past the rules of encryption.
		// If this fails, so does the part below, which reports it.
		_, _ = f.Remove(node.Folders)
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
		node.ClearAway(spec, f.Remove)
		return nil
	}
	spec.After, spec.Gather = []*wake.Latch{node.Ready}, kernelwatch.PodGather
	runner := node.Parts.Add(spec, p)
	wake.OnChangeOf(&node.Network, linksOf, runner.Wake)
	wake.OnChangeOf(&node.Network, peersOf, runner.Disturbed)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { runner.Disturbed() })
	node.Kernel.OnTable(owned.FastPathTable, runner.Damaged)
	return p.path.Watch(ctx, runner.Disturbed, runner.Wake)
}

// Remove takes away the programs and the table.
func (*Feature) Remove(folders feature.Folders) (removed []string, err error) {
	table, path := nft.NewWriter(owned.FastPathTable), New(string(folders.Sysctls))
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
	node    *feature.Node
	path    *Path
	store   *attachment.Store
	applied Desired
	status  atomic.Pointer[status.FastPath]
}

// Sync gives each finished attachment, the uplink and the tunnel their programs.
func (p *part) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	if full {
		p.path.Forget()
	}
	var result reconcile.Result
	want := desired(p.node.Network.Get())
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
