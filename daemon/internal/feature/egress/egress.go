// Package egress gives the pods of an annotated namespace one fixed source address outside the cluster. One node
// holds each address and translates its connections, and the other nodes send it their pods' packets in a tunnel.
//
// Two things keep a pod from leaving with another address, and each is enough alone: a routing rule leads whatever
// the pod sends into the tunnel unless nftables has marked it, and nftables drops what leaves in another way.
//
// It writes what internal/owned/egress.go names, and the files of files.go.
package egress

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/namespacewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Failed     problem.Kind = "EgressFailed"
	Refused    problem.Kind = "EgressAddressRefused"
	NotHeld    problem.Kind = "EgressAddressNotHeld"
	NotKnown   problem.Kind = "EgressAddressesNotKnown"
	Conflict   problem.Kind = "EgressAddressConflict"
	PortsShort problem.Kind = "EgressPortsRunningOut"
)

// Settings are the feature's flags.
type Settings struct {
	// Ranges hold the addresses that namespaces may use.
	Ranges balancer.Ranges
}

// Flags defines --egress-cidr.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(&s.Ranges, "egress-cidr",
		"let namespaces leave the cluster with addresses in this prefix, or from FIRST-LAST (repeatable)")
}

// Check refuses a cluster file, which has no Namespaces.
func (s *Settings) Check(cfg feature.Config) error {
	if len(s.Ranges) > 0 && cfg.ClusterFile != "" {
		return errors.New("--egress-cidr needs the API server's Namespaces, so it does not work with --cluster-file")
	}
	return nil
}

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes          *wake.Value[cluster.List[*cluster.Node]]
	Network        *wake.Value[plan.Network]
	BalancerRanges balancer.Ranges
	NoMasquerade   []netip.Prefix
	// SessionUp reports whether some BGP session is up.
	SessionUp func() bool
}

// Outputs are what other features may read.
type Outputs struct {
	// Announced are the addresses that this node holds and has to announce by BGP. It is nil until that is known.
	Announced *wake.Value[[]netip.Addr]
	// Way is nil while the feature is off.
	Way *wake.Value[feature.EgressWay]
}

// NewOutputs comes before New, since BGP reads the outputs and also gives an input.
func NewOutputs() Outputs {
	return Outputs{Announced: new(wake.Value[[]netip.Addr]), Way: new(wake.Value[feature.EgressWay])}
}

// Feature is egress addresses.
type Feature struct {
	Inputs
	Outputs

	// The parts hand these on, in this order. Each is nil until it is known.
	view    wake.Value[model.View]
	holders wake.Value[holders]
	path    wake.Value[pathState]

	// firstUsers are the nodes that had the feature on when this daemon started. It stays nil if there is a range.
	firstUsers wake.Value[[]string]
	// wired opens once all parts have been added.
	wired *wake.Latch

	files   files
	contact kube.Contact
}

// New touches nothing.
func New(in Inputs, out Outputs) *Feature {
	return &Feature{Inputs: in, Outputs: out, wired: wake.NewLatch(), files: filesIn(in.Node.Folders.Data)}
}

func (f *Feature) partSpec(name string) reconcile.Spec {
	return reconcile.Spec{Name: name, Failure: Failed, After: []*wake.Latch{f.wired}}
}

// Start adds the parts if there is a range, or if an earlier daemon or another node had one. Without a range, the
// namespaces that still have the annotation then reach nothing outside, rather than leaving with the node's address.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	last, wasOn, err := f.files.readRecord()
	if err != nil {
		return err
	}
	if len(f.Ranges) == 0 {
		f.Announced.Set(new([]netip.Addr))
		noteFirstUsers(f.Nodes, &f.firstUsers)
	}
	node.Status.AddNode(func(s *status.Node) { s.Egress = f.describe(f.view.Get()) })
	switch {
	case node.API == nil:
		_ = f.holdBackNewPods(false) // the state is written again, and a failure is reported then
		if wasOn {
			node.ClearAway(reconcile.Spec{Name: "egress", Failure: Failed}, Remove)
		}
	case len(f.Ranges) > 0 || wasOn:
		return f.startParts(ctx, last)
	default:
		f.startInquiry()
	}
	return nil
}

// startParts may also be called while the daemon runs.
func (f *Feature) startParts(ctx context.Context, last record) error {
	node := f.Node
	_ = f.holdBackNewPods(true) // the view writes the state again, and reports a failure
	before := f.files.readMemory()
	view, err := f.startView(ctx, last, before.Topology)
	if err != nil {
		return err
	}
	links := f.startHolders(before)
	path, err := f.startPath()
	if err != nil {
		return err
	}
	node.Go(func(ctx context.Context) error {
		return gate.ServeAt(ctx, owned.EgressSocket(node.Folders.Data), admission{view, path}.admit)
	})
	if err := f.startReports(links); err != nil {
		return err
	}
	f.wired.Open()
	return nil
}

// holdBackNewPods tells the plugin whether ADD has to ask the daemon.
func (f *Feature) holdBackNewPods(wait bool) error {
	_, err := f.Node.State.Update(func(s *nodestate.State) { s.WaitForEgress = wait })
	return err
}

func (f *Feature) startView(ctx context.Context, last record, restored *model.Topology) (*viewPart, error) {
	node := f.Node
	p := &viewPart{Feature: f, annotations: last.Namespaces, topology: restored}
	p.planner.Except = f.NoMasquerade
	// The offer is in this daemon's first announcement, or other nodes would take its addresses from it.
	if err := p.findOffer(); err != nil {
		return nil, err
	}
	p.announce()
	runner := node.Parts.Add(f.partSpec("egress view"), p)
	ctx, p.stopWatch = context.WithCancel(ctx)
	p.namespaces = namespacewatch.Follow(ctx, node.API, runner.Wake)
	f.Network.OnChange(runner.Wake)
	f.Nodes.OnChange(runner.Wake)
	f.firstUsers.OnChange(runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if lan.ChangesPlaces(e) || e.Kind == unix.RTM_NEWADDR || e.Kind == unix.RTM_DELADDR {
			runner.Damaged()
		}
	})
	return p, nil
}

func (f *Feature) startHolders(before memory) *lan.Links {
	node := f.Node
	p := newHoldersPart(f, before)
	runner := node.Parts.Add(f.partSpec("egress holders"), p)
	p.wake = runner.Wake
	p.links = lan.NewLinks(lan.Config{
		Self: node.NodeName, Ranges: f.Ranges, BeatType: owned.EgressBeats, Noun: "an egress address",
		Wake: runner.Wake,
	})
	f.view.OnChange(runner.Wake)
	f.path.OnChange(runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if lan.ChangesPlaces(e) {
			runner.Damaged()
		}
	})
	if len(f.Ranges) > 0 {
		f.contact.Client, f.contact.Changed = node.API, runner.Wake
		node.Parts.Add(f.partSpec("egress contact"), &f.contact)
	}
	node.Go(func(ctx context.Context) error {
		<-ctx.Done()
		p.stop()
		return nil
	})
	return p.links
}

func (f *Feature) startPath() (*pathPart, error) {
	node := f.Node
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return nil, err
	}
	p := newPathPart(f, links)
	spec := f.partSpec("egress")
	spec.Gather = kernelwatch.PodGather
	p.runner = node.Parts.Add(spec, p) // admission holds back only the pods that need it
	f.view.OnChange(p.runner.Wake)
	f.holders.OnChange(p.runner.Wake)
	node.Kernel.OnPods(func(kernelwatch.PodEvent) { p.runner.Disturbed() })
	node.Kernel.OnTable(owned.EgressTable, p.runner.Damaged)
	node.Kernel.OnLink(owned.EgressTunnel, p.runner.Damaged)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		const protocolAt = 5 // in struct rtmsg
		lostRoute := e.Kind == unix.RTM_DELROUTE && e.Body[protocolAt] == owned.EgressProtocol
		lostNeighbour := e.Kind == unix.RTM_DELNEIGH && e.Name == owned.EgressTunnel
		if (lostRoute || lostNeighbour || e.Kind == unix.RTM_DELRULE) && !p.routes.deletions.isOwn() {
			p.runner.Damaged()
		}
	})
	return p, nil
}

// Remove tells the other nodes that this one gives up its addresses, and takes away all that the feature has made.
func Remove(folders feature.Folders) ([]string, error) {
	files := filesIn(folders.Data)
	if before := files.readMemory(); before.Topology != nil {
		lan.Resign(before.Topology.Self, owned.EgressBeats, before.Links)
	}
	removed, err := removePath(folders)
	if err != nil {
		return removed, err
	}
	gone, err := feature.RemoveFiles(files.memory.Path, files.topology.Path, owned.EgressSocket(folders.Data),
		files.record.Path)
	return slices.Concat(removed, gone), err
}
