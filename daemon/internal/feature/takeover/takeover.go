// Package takeover takes a node over from another pod network while its pods run, speaks to the nodes that still run
// that network, and gives a node back. It names no network: each is described by a driver in a folder below.
//
// Unlike any other feature it changes what other programs made: that network's links, routes, rules, files and
// annotations, and those of the plugins that it calls. It never enters a pod's namespace.
package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Refused       problem.Kind = "TakeOverRefused"
	Failed        problem.Kind = "TakeOverFailed"
	PodNotAdopted problem.Kind = "PodNotAdopted"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes       *wake.Value[cluster.List[*cluster.Node]]
	Routed      *wake.Latch
	AwaitPolicy func(context.Context) error
}

// Outputs are what other features may read.
type Outputs struct {
	// TakeOver is nil unless the node is being taken over.
	TakeOver *feature.TakeOver
}

// Feature is taking over from another network.
type Feature struct {
	Inputs
	Outputs

	// network and records are nil where no network is or was taken over.
	network *foreign.Driver
	records *recordFile
	// pods is nil if there is nothing to look after.
	pods *podsPart
}

// Settings are the feature's flags.
type Settings struct{ takeOver string }

// Flags defines --take-over.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(flagvalue.OneOf(&s.takeOver, append([]string{"none"}, drivers.Names()...)...), "take-over",
		"adopt the running pods of this network, whose daemon has stopped here, and speak to its nodes")
}

// Check refuses the settings under which the other network's nodes cannot be reached.
func (s *Settings) Check(config feature.Config) error {
	switch driver := drivers.Find(s.takeOver); {
	case driver == nil:
		return nil
	case config.ClusterFile != "":
		return fmt.Errorf("--take-over needs the API server, where %s's nodes find each other: "+
			"leave out --cluster-file", driver.Title)
	case config.UsesWireGuard():
		return fmt.Errorf("%s's nodes cannot encrypt: leave out --encryption until all nodes have moved "+
			"and --take-over is gone", driver.Title)
	}
	return nil
}

// driver returns the network that the flag names, or else the one that an earlier daemon took over, or nil.
func (s *Settings) driver(dataDir string) *foreign.Driver {
	return cmp.Or(drivers.Find(s.takeOver), recordedDriver(dataDir))
}

// Recogniser is for the watch on Nodes. It is nil where no network is or was taken over.
func (s *Settings) Recogniser(dataDir string) cluster.Recogniser {
	if driver := s.driver(dataDir); driver != nil {
		return driver.Recognise
	}
	return nil
}

// New refuses what cannot be taken over, and otherwise records the network's settings. Without the flag it carries on
// with what an earlier daemon took over, and adopts nothing more.
func New(ctx context.Context, in Inputs) (f *Feature, err error) {
	f = &Feature{Inputs: in, network: in.driver(in.Node.Folders.Data)}
	if f.network == nil {
		return f, nil
	}
	f.records, err = openRecord(in.Node.Folders.Data, f.network)
	if err != nil {
		return nil, err
	}
	return f, f.prepare(ctx)
}

func (f *Feature) prepare(ctx context.Context) error {
	node, records := f.Node, f.records
	if records.get().Returning {
		return fmt.Errorf("this node's return to %s is not complete: run \"podwayctl uninstall --return-to=%s\" "+
			"again first", f.network.Title, f.network.Name)
	}
	asked := f.takeOver == f.network.Name
	store := attachment.Open(node.Folders.Data)
	store.SysctlDir = string(node.Folders.Sysctls)
	if !asked && (node.API == nil || !f.needsCare(store)) {
		return nil
	}
	if err := f.checkSettings(); asked && err != nil {
		return f.refuse(ctx, err)
	}
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return err
	}
	if !records.exists() {
		if err := f.begin(ctx, links); err != nil {
			return f.refuse(ctx, err)
		}
	}
	pins := &pinner{}
	f.TakeOver = &feature.TakeOver{Adopted: wake.NewLatch(), BeforeReroute: pins.beforeReroute}
	f.TakeOver.AfterConflist = func(path string) error {
		if !asked {
			return nil
		}
		if err := retireConflists(node.Folders, records, path); err != nil {
			return err
		}
		f.pods.configured.Store(true)
		records.changed()
		return nil
	}
	f.pods = &podsPart{Feature: f, links: links, store: store, pins: pins, asked: asked}
	return nil
}

func (f *Feature) checkSettings() error {
	if earlier := recordedDriver(f.Node.Folders.Data); earlier != nil && earlier != f.network {
		return fmt.Errorf("it was taken over from %s; pass --take-over=%s", earlier.Title, earlier.Name)
	}
	if f.network.Enforcing != "" && f.AwaitPolicy == nil && !f.records.exists() {
		return errors.New("that network enforces NetworkPolicy, so Podway must too; set --network-policy=true")
	}
	return nil
}

// Start adds a part for the pods and one for the peers.
func (f *Feature) Start(context.Context) error {
	if f.pods == nil {
		f.clearAway()
		return nil
	}
	addPodsPart(f.pods)
	if f.pods.asked && f.reviewsItself() {
		f.addReviewPart()
	}
	return f.addPeersPart()
}

func addPodsPart(p *podsPart) {
	node := p.Node
	spec := reconcile.Spec{
		Name: p.network.Name + " pods", Failure: Failed, Gather: kernelwatch.PodGather, Synced: p.TakeOver.Adopted,
	}
	runner := node.AddBeforePods(spec, p)
	layout := p.records.get().Layout
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		isNeighbour := e.Kind == unix.RTM_NEWNEIGH || e.Kind == unix.RTM_DELNEIGH
		isNetworks := e.Name != "" && e.Name == layout.Bridge ||
			layout.Routed() && strings.HasPrefix(e.Name, layout.LinkPrefix)
		if e.Lost() || isNetworks && !isNeighbour {
			runner.Disturbed()
		}
	})
	// A policy program that still runs writes its table again, and leaves it behind when it stops.
	for _, table := range p.network.Policy.Tables {
		node.Kernel.OnTable(table, runner.Damaged)
	}
	if p.network.FiltersSenders {
		p.Nodes.OnChange(runner.Wake)
	}
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { runner.Disturbed() })
	node.Kernel.OnTable(owned.AdoptedTable, runner.Damaged)
	node.Kernel.OnTable(owned.TakeOverTable(p.network.Name), runner.Damaged)
	p.records.changed = runner.Wake
	p.report()
}

func (f *Feature) addPeersPart() error {
	node := f.Node
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return err
	}
	spec := reconcile.Spec{Name: f.network.Name + " peers", Failure: Failed, After: []*wake.Latch{f.TakeOver.Adopted}}
	runner := node.Parts.Add(spec, &peersPart{Feature: f, links: links})
	if f.sharesAddresses() {
		f.addGrantPart()
	}
	f.Nodes.OnChange(runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if e.Lost() || f.network.IsTunnel(e.Name) {
			runner.Disturbed()
		}
	})
	return nil
}

// sharesAddresses reports whether the network's own allocator may be at work, or may come back to this node.
func (f *Feature) sharesAddresses() bool { return f.network.OwnAllocator && f.pods.asked }

// addGrantPart keeps Podway's conflist back until the node has addresses for new pods.
func (f *Feature) addGrantPart() {
	began := time.Now()
	await := func(context.Context, bool) (result reconcile.Result, err error) {
		if nodes := f.Nodes.Get(); nodes != nil {
			if self := nodes.Find(f.Node.NodeName); self != nil && self.Inherited != nil && self.Inherited.Settled {
				return reconcile.Result{Done: true}, nil
			}
		}
		if time.Since(began) > strayAfter {
			result.Report(Failed, fmt.Errorf("new pods wait until %s has set addresses aside for this node; %s",
				f.network.Title, needsController(f.network)))
		}
		result.Waiting, result.Again = true, slowPoll
		return result, nil
	}
	runner := f.Node.AddBeforePods(reconcile.Spec{Name: f.network.Name + " addresses"}, reconcile.Func(await))
	f.Nodes.OnChange(runner.Wake)
}

func needsController(network *foreign.Driver) string {
	return fmt.Sprintf("see that \"podwayd controller --take-over=%s\" runs", network.Name)
}

// needsCare reports whether an earlier daemon's takeover is unfinished, or has left pods or rules to look after.
func (f *Feature) needsCare(store *attachment.Store) bool {
	pods, err := store.List()
	adopted := slices.ContainsFunc(pods, func(r attachment.Record) bool { return r.Origin != nil })
	policyChains, chainsErr := chainsOf(f.network.Policy)
	ownChains, ownErr := chainsOf(f.network.Own)
	rulesRemain := len(policyChains)+len(ownChains) > 0 || hasLegacyChain(hostPortChains)
	return !f.records.get().Finished || adopted || rulesRemain || errors.Join(err, chainsErr, ownErr) != nil
}

func (f *Feature) clearAway() {
	if f.network != nil {
		f.Node.ClearAway(reconcile.Spec{Name: f.network.Name, Failure: Failed},
			func(feature.Folders) ([]string, error) { return removeTables(f.network) })
	}
}

// refuse leaves an Event, since the daemon ends before the part that records them has run.
func (f *Feature) refuse(ctx context.Context, cause error) error {
	node := f.Node
	err := fmt.Errorf("this node is not taken over from %s, and nothing has changed: %w", f.network.Title, cause)
	warning := publish.Warning{Subject: publish.NodeSubject(node.NodeName), Problem: problem.New(Refused, "%v", err)}
	events := publish.Events{
		Client: node.API, Host: node.NodeName, Current: func() []publish.Warning { return []publish.Warning{warning} },
	}
	_, _ = events.Sync(ctx, true)
	return err
}

// Remove takes away the tables, the other network's tunnel unless the node was given back, and the record.
func Remove(folders feature.Folders) (removed []string, err error) {
	network := recordedDriver(folders.Data)
	if network == nil {
		return nil, nil
	}
	records, err := openRecord(folders.Data, network)
	if err != nil {
		return nil, err
	}
	removed, err = removeTables(network)
	if r := records.get(); !r.Returned {
		tunnels, tunnelsErr := removeTunnels(r)
		fenceErr := liftFence(r.Layout)
		removed, err = append(removed, tunnels...), errors.Join(err, tunnelsErr, fenceErr)
	}
	if err != nil {
		return removed, err
	}
	if err := os.RemoveAll(records.dir); err != nil {
		return removed, err
	}
	return append(removed, "folder "+records.dir), nil
}

func removeTables(network *foreign.Driver) (removed []string, err error) {
	filters, filtersErr := feature.RemoveTable(owned.TakeOverTable(network.Name))
	pins, pinsErr := feature.RemoveTable(owned.PinTable)
	existed, err := applyStandIn(nil, nil)
	if existed {
		removed = []string{"nftables table netdev " + owned.AdoptedTable}
	}
	return slices.Concat(removed, filters, pins), errors.Join(err, filtersErr, pinsErr)
}
