// Package announce brings the traffic of each LoadBalancer address to a node that can serve it. It publishes what the
// node knows of the addresses as Outputs.Balancer, and makes exactly one node answer ARP and NDP for each, on the
// link whose subnet holds it. The Service proxy does the rest.
//
// It writes the nftables tables owned.BalancerTable and owned.BalancerARPTable, the routes and rules of
// owned.ReplyProtocol, the file owned.BalancerFile, and two files in the run folder.
package announce

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Failed     problem.Kind = "LoadBalancerFailed"
	Conflict   problem.Kind = "LoadBalancerAddressConflict"
	Unanswered problem.Kind = "LoadBalancerAddressUnanswered"
	TurnedOff  problem.Kind = "LoadBalancerTurnedOff"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes   *wake.Value[cluster.List[*cluster.Node]]
	Network *wake.Value[plan.Network]
	Routed  *wake.Latch
	Proxy   *wake.Value[services.ProxyState]
}

// Outputs are what other features may read.
type Outputs struct {
	// Balancer is what this node knows of the addresses. It is nil while there is no range, and until the
	// Services have been read or an earlier daemon's view is restored.
	Balancer *wake.Value[balancer.View]
	// SettingLost says that Services rely on a setting that is gone. The node is then not ready, which stops a rollout.
	SettingLost *atomic.Bool
}

// Feature is the announcement on the LAN.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{Balancer: new(wake.Value[balancer.View]), SettingLost: new(atomic.Bool)}}
}

// Settings are the feature's flags.
type Settings struct {
	// BalancerRanges hold the LoadBalancer addresses that this node announces.
	BalancerRanges balancer.Ranges
	release        bool
	// Recall sets these. rangesLost says that BalancerRanges is from relied, and not from the flag.
	relied     reliance
	rangesLost bool
}

// Flags defines --load-balancer-cidr, and the flag for turning it off.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(&s.BalancerRanges, "load-balancer-cidr",
		"announce LoadBalancer addresses in this prefix, or from FIRST-LAST (repeatable)")
	flags.BoolVar(&s.release, "release-load-balancer-addresses", false,
		"without --load-balancer-cidr or --bgp-asn, stop announcing addresses even though Services have them")
}

// Check refuses a cluster file, which has no Services.
func (s *Settings) Check(cfg feature.Config) error {
	if len(s.BalancerRanges) > 0 && cfg.ClusterFile != "" {
		return errors.New("--load-balancer-cidr needs the API server's Services, so it does not work with " +
			"--cluster-file")
	}
	return nil
}

func partSpec(name string) reconcile.Spec { return reconcile.Spec{Name: name, Failure: Failed} }

// Start adds the parts, if there is a range.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	if len(f.BalancerRanges) == 0 {
		_, holdingsErr := os.Stat(holdingsPath(node.Folders.Data))
		_, relianceErr := os.Stat(relianceFile(node.Folders.Data).Path)
		if holdingsErr == nil || relianceErr == nil {
			node.ClearAway(partSpec("load balancer"), Remove)
		}
		return nil
	}
	store := newStore(node.Folders.Data)
	before := store.read()
	f.startView(ctx, before.View)
	elections := f.startLAN(store, before)
	f.startRules()
	f.SettingLost.Store(len(f.lostSettings()) > 0)
	f.Balancer.OnChange(node.Parts.Add(partSpec("load balancer settings"), &reliancePart{Feature: f}).Wake)

	diagnosis := &diagnosisPart{Feature: f, lan: elections}
	diagnosis.warnings.Set(new([]publish.Warning))
	node.Parts.Add(partSpec("load balancer diagnosis"), diagnosis)
	events := &publish.Events{
		Client: node.API, Host: node.NodeName, Current: func() []publish.Warning { return *diagnosis.warnings.Get() },
	}
	diagnosis.warnings.OnChange(node.Parts.Add(partSpec("load balancer events"), events).Wake)

	node.Status.AddNode(elections.describe)
	return node.Metrics.Register(addressMetrics{elections})
}

func (f *Feature) startView(ctx context.Context, restored *balancer.View) {
	node := f.Node
	if restored != nil {
		maps.DeleteFunc(restored.Addresses, func(a netip.Addr, address *balancer.Address) bool {
			return address == nil || !f.BalancerRanges.Contains(a)
		})
	}
	view := &viewPart{Feature: f, book: balancer.Book{Ranges: f.BalancerRanges}, restored: restored}
	runner := node.Parts.Add(partSpec("load balancer view"), view)
	view.feed = node.Services.Follow(ctx, node.API, runner.Wake)
	view.contact = &kube.Contact{Client: node.API, Changed: runner.Wake}
	node.Parts.Add(partSpec("load balancer contact"), view.contact)
	view.kubeProxy.ownProxy = f.Proxy
	view.kubeProxy.health.Set(new(election.Healthy))
	view.kubeProxy.health.OnChange(runner.Wake)
	node.Parts.Add(partSpec("load balancer kube-proxy"), &view.kubeProxy)
	f.Nodes.OnChange(runner.Wake)
	f.Proxy.OnChange(runner.Wake)
	node.Go(func(ctx context.Context) error {
		select {
		case <-ctx.Done():
		case <-f.Routed.Opened():
			runner.Wake()
		}
		return nil
	})
}

func (f *Feature) startLAN(store *store, before stored) *lanPart {
	node := f.Node
	p := &lanPart{Feature: f, store: store, before: before}
	p.runner = node.Parts.Add(partSpec("load balancer"), p)
	p.links = lan.NewLinks(lan.Config{
		Self: node.NodeName, Ranges: f.BalancerRanges, BeatType: owned.BalancerBeats, Noun: "a LoadBalancer address",
		Wake: p.runner.Wake,
	})
	f.Balancer.OnChange(p.runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if lan.ChangesPlaces(e) {
			p.runner.Damaged()
		}
	})
	node.Go(func(ctx context.Context) error {
		<-ctx.Done()
		p.stop()
		return nil
	})
	return p
}

func (f *Feature) startRules() {
	node := f.Node
	rules := newRulesPart(f)
	spec := partSpec("load balancer rules")
	spec.After = []*wake.Latch{f.Routed}
	runner := node.Parts.Add(spec, rules)
	f.Balancer.OnChange(runner.Wake)
	f.Network.OnChange(runner.Wake)
	node.Kernel.OnTable(owned.BalancerTable, runner.Damaged)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		deleted := e.Kind == unix.RTM_DELRULE || e.Kind == unix.RTM_DELROUTE || e.Kind == unix.RTM_DELNEIGH
		if rules.hasRoutes.Load() && (deleted || lan.ChangesPlaces(e)) {
			runner.Damaged()
		}
	})
}

// Remove tells the other nodes that this one gives up its addresses, and takes away the rules and the files.
func Remove(folders feature.Folders) (removed []string, err error) {
	store := newStore(folders.Data)
	if state := store.read(); state.View != nil {
		lan.Resign(state.View.Self, owned.BalancerBeats, state.Links)
	}
	table, tableErr := feature.RemoveTable(owned.BalancerTable)
	routes, routesErr := applyReplyRoutes(nil, folders.Sysctls)
	answers, answersErr := removeAnswers()
	removed = slices.Concat(table, routes, answers)
	if err := errors.Join(tableErr, routesErr, answersErr); err != nil {
		return removed, err
	}
	files, err := feature.RemoveFiles(store.file.Path, holdingsPath(folders.Data), relianceFile(folders.Data).Path)
	return append(removed, files...), err
}
