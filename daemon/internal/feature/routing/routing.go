// Package routing makes every pod and node reach every pod. It plans the node
// and its peers, hands that plan to the other features, and keeps the tunnel,
// the routes and routing rules, the table owned.NodeTable and the machine's
// forwarding settings as planned.
package routing

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/feature/routing/settings"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package finds, beside those of the plan.
const (
	SyncFailed        problem.Kind = "SyncFailed"
	NodeNotFound      problem.Kind = "NodeNotFound"
	NoPodRange        problem.Kind = "NoPodRange"
	NoUplink          problem.Kind = "NoUnderlay"
	TunnelUnavailable problem.Kind = "TunnelUnavailable"
	ProbesUnavailable problem.Kind = "ProbesUnavailable"
	RouteRefused      problem.Kind = "RouteRefused"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	WireGuard  *wake.Value[plan.WireGuard]
	HeldRanges *wake.Value[plan.Ranges]
	Silent     *wake.Value[map[string]bool]
	TakeOver   *feature.TakeOver
}

// Outputs are what other features may read.
type Outputs struct {
	// Nodes is all Nodes, this one included.
	Nodes *wake.Value[cluster.List[*cluster.Node]]
	// Network is the plan. It is set before the kernel matches it, and not until this node is known.
	Network *wake.Value[plan.Network]
	// Routed opens once the routes first match the plan.
	Routed *wake.Latch
}

// Feature is routing, which is always on.
type Feature struct {
	Inputs
	Outputs
}

// NewOutputs comes before New, since features that read the plan also add to the next one.
func NewOutputs() Outputs {
	return Outputs{
		Nodes: new(wake.Value[cluster.List[*cluster.Node]]), Network: new(wake.Value[plan.Network]),
		Routed: wake.NewLatch(),
	}
}

// New touches nothing.
func New(in Inputs, out Outputs) *Feature { return &Feature{in, out} }

// Settings are the feature's flags.
type Settings struct {
	uplinks    cluster.Uplinks
	masquerade firewall.Masquerade
}

// NoMasquerade returns the destinations that see pods' own addresses.
func (s *Settings) NoMasquerade() []netip.Prefix { return s.masquerade.Except }

// Flags defines the uplink and masquerade.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(&s.uplinks, "iface",
		"the link that joins the nodes: names, patterns and ranges, of which the first that fits counts (default: "+
			"the link with the InternalIP)")
	flags.BoolVar(&s.masquerade.Enabled, "masquerade", true,
		"give pod traffic that leaves the cluster the node's address")
	flags.Var(flagvalue.CIDRs(&s.masquerade.Except), "no-masquerade-cidr",
		"a range outside the cluster that sees pod addresses (repeatable)")
	flags.BoolVar(&s.masquerade.RandomPorts, "masquerade-random-ports", true,
		"choose masqueraded source ports at random")
}

// Start adds the router.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	r, err := newRouter(f)
	if err != nil {
		return err
	}
	port, err := r.kernel.Port()
	if err != nil {
		return fmt.Errorf("opening netlink: %w", err)
	}
	runner := node.AddBeforePods(reconcile.Spec{Name: "routes", Failure: SyncFailed}, r)
	node.Feed.OnChange(runner.Wake)
	f.WireGuard.OnChange(runner.Wake)
	if f.TakeOver != nil {
		f.TakeOver.Foreign.OnChange(runner.Wake)
	}
	node.Kernel.IgnoreWritesOf(port)
	node.Kernel.OnTable(owned.NodeTable, runner.Damaged)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		switch r.kernel.Judge(e, node.Mode == plan.ModeDirect) {
		case route.Damaged:
			runner.Damaged()
		case route.HostChanged:
			r.hostChanged.Store(true)
			runner.Disturbed()
		}
	})
	f.Silent.OnChange(runner.Wake)
	f.HeldRanges.OnChange(runner.Wake)
	r.probes = startProbes(node, &r.in, runner.Wake)
	node.Status.AddNode(r.describe)
	node.Status.AddPeers(r.describePeers)
	return nil
}

// Remove takes away the tunnel, the routes and rules, and the table, and gives back the reverse path filters.
func Remove(folders feature.Folders) (removed []string, err error) {
	removed, tunnelErr := feature.RemoveLink(owned.Tunnel)
	routes, routesErr := removeRoutes()
	settingsErr := settings.Open(folders.Sysctls, folders.Data).Restore()
	table, tableErr := feature.RemoveTable(owned.NodeTable)
	return slices.Concat(removed, routes, table), errors.Join(tunnelErr, routesErr, settingsErr, tableErr)
}

func removeRoutes() (removed []string, err error) {
	kernel, err := route.Open()
	if err != nil {
		return nil, err
	}
	defer kernel.Close()
	outcome, err := kernel.Apply(route.Links{}, slices.Values([]route.State{}))
	if outcome.Writes > 0 {
		removed = []string{fmt.Sprintf("%d routes and routing rules of protocol %d", outcome.Writes, owned.Protocol)}
	}
	return removed, errors.Join(append(outcome.Refused, err)...)
}
