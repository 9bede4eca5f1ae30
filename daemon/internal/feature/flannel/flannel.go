// Package flannel takes a node over from flannel while its pods run, speaks to
// the nodes that still run flannel, and gives a node back. Unlike any other
// feature it changes what other programs made: flannel's links, routes, rules,
// files and annotations, and those of the plugins that flannel calls. It never
// enters a pod's namespace.
package flannel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Refused       problem.Kind = "TakeOverRefused"
	Failed        problem.Kind = "TakeOverFailed"
	PodNotAdopted problem.Kind = "PodNotAdopted"
	PeerNotServed problem.Kind = "FlannelPeerUnreachable"
	RulesRemain   problem.Kind = "FlannelRulesRemain"
)

// Name is the value of --take-over and --return-to.
const Name = "flannel"

// Feature is taking over from flannel. It has to start first.
type Feature struct{ takeOver string }

// Flags defines --take-over.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.Var(flagvalue.OneOf(&f.takeOver, "none", Name), "take-over",
		"adopt the running pods of this network, whose daemon has stopped here, and speak to its nodes")
}

// Check refuses the settings under which flannel's nodes cannot be reached.
func (f *Feature) Check(config feature.Config) error {
	switch {
	case f.takeOver != Name:
		return nil
	case config.ClusterFile != "":
		return errors.New("--take-over needs the API server, where flannel's nodes find each other: " +
			"leave out --cluster-file")
	case config.UsesWireGuard():
		return errors.New("flannel's nodes cannot encrypt: leave out --encryption until all nodes have moved " +
			"and --take-over is gone")
	}
	return nil
}

// Start refuses what cannot be taken over before anything has changed, and then adds a part for the pods and one
// for the peers. Without the flag it carries on with what an earlier daemon took over, and adopts nothing more.
func (f *Feature) Start(ctx context.Context, node *feature.Node) error {
	records, err := openRecord(node.Folders.Data)
	if err != nil {
		return err
	}
	if records.get().Returning {
		return errors.New("this node's return to flannel was interrupted: " +
			"run \"podwayctl uninstall --return-to=flannel\" again first")
	}
	asked := f.takeOver == Name
	store := attachment.Open(node.Folders.Data)
	store.SysctlDir = string(node.Folders.Sysctls)
	if !asked && (node.API == nil || !needsCare(records, store)) {
		return clearAway(node, records)
	}
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return err
	}
	if !records.exists() {
		if err := begin(ctx, node, links, records); err != nil {
			return refuse(ctx, node, err)
		}
	}
	pins := &pinner{}
	node.TakeOver = &feature.TakeOver{BeforeReroute: pins.beforeReroute}
	node.TakeOver.AfterConflist = func(path string) error {
		if !asked {
			return nil
		}
		return retireConflists(node.Folders, records, path)
	}
	addPodsPart(&podsPart{node: node, links: links, records: records, store: store, pins: pins, asked: asked})
	return addPeersPart(node, records)
}

func addPodsPart(p *podsPart) {
	node := p.node
	spec := reconcile.Spec{Name: "flannel pods", Failure: Failed, Gather: kernelwatch.PodGather}
	runner := node.AddBeforePods(spec, p)
	node.TakeOver.Adopted = runner.Synced
	node.Kernel.OnLink(p.records.get().Layout.Bridge, runner.Disturbed)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { runner.Disturbed() })
	node.Kernel.OnTable(owned.AdoptedTable, runner.Damaged)
	node.Kernel.OnTable(owned.FlannelTable, runner.Damaged)
	p.records.changed = runner.Wake
	p.report()
}

func addPeersPart(node *feature.Node, records *recordFile) error {
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return err
	}
	spec := reconcile.Spec{Name: "flannel peers", Failure: Failed, After: []*wake.Latch{node.TakeOver.Adopted}}
	runner := node.Parts.Add(spec, &peersPart{node: node, links: links, records: records})
	node.Nodes.OnChange(runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if e.Lost() || strings.HasPrefix(e.Name, Name) {
			runner.Disturbed()
		}
	})
	return nil
}

// needsCare reports whether an earlier daemon's takeover is unfinished, or has left pods or rules to look after.
func needsCare(records *recordFile, store *attachment.Store) bool {
	if !records.exists() {
		return false
	}
	pods, err := store.List()
	adopted := slices.ContainsFunc(pods, func(r attachment.Record) bool { return r.Origin != nil })
	return !records.get().Finished || adopted || err != nil || len(legacyLeftovers()) > 0
}

func clearAway(node *feature.Node, records *recordFile) error {
	if records.exists() {
		node.ClearAway(reconcile.Spec{Name: "flannel", Failure: Failed},
			func(feature.Folders) ([]string, error) { return removeTables() })
	}
	return nil
}

// refuse leaves an Event, since the daemon ends before the part that records them has run.
func refuse(ctx context.Context, node *feature.Node, cause error) error {
	err := fmt.Errorf("this node is not taken over from flannel, and nothing has changed: %w", cause)
	warning := kube.Warning{Subject: kube.NodeSubject(node.NodeName), Problem: problem.New(Refused, "%v", err)}
	events := kube.Events{
		Client: node.API, Host: node.NodeName, Current: func() []kube.Warning { return []kube.Warning{warning} },
	}
	_, _ = events.Sync(ctx, true)
	return err
}

// Remove takes away the tables, flannel's tunnel unless the node was given back, and the record.
func (*Feature) Remove(folders feature.Folders) (removed []string, err error) {
	records, err := openRecord(folders.Data)
	if err != nil || !records.exists() {
		return nil, err
	}
	removed, err = removeTables()
	if r := records.get(); !r.Returned {
		tunnels, tunnelsErr := removeTunnels(r.Own)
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

func removeTables() (removed []string, err error) {
	filters, filtersErr := feature.RemoveTable(owned.FlannelTable)
	pins, pinsErr := feature.RemoveTable(owned.PinTable)
	existed, err := applyStandIn(nil, nil)
	if existed {
		removed = []string{"nftables table netdev " + owned.AdoptedTable}
	}
	return slices.Concat(removed, filters, pins), errors.Join(err, filtersErr, pinsErr)
}
