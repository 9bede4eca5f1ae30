// Package routing makes every pod and node reach every pod. It plans the node
// and its peers, hands that plan to the other features, and keeps the tunnel,
// the routes and routing rules, the table owned.NodeTable and the machine's
// forwarding settings as planned.
package routing

import (
	"context"
	"errors"
	"fmt"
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

// Feature is routing, which is always on.
type Feature struct {
	uplinks    cluster.Uplinks
	masquerade firewall.Masquerade
}

// Flags defines the uplink and masquerade.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.Var(&f.uplinks, "iface",
		"the link that joins the nodes: names, patterns and ranges, of which the first that fits counts (default: "+
			"the link with the InternalIP)")
	flags.BoolVar(&f.masquerade.Enabled, "masquerade", true,
		"give pod traffic that leaves the cluster the node's address")
	flags.Var(flagvalue.CIDRs(&f.masquerade.Except), "no-masquerade-cidr",
		"a range outside the cluster that sees pod addresses (repeatable)")
	flags.BoolVar(&f.masquerade.RandomPorts, "masquerade-random-ports", true,
		"choose masqueraded source ports at random")
}

// Start adds the router.
func (f *Feature) Start(_ context.Context, node *feature.Node) error {
	r, err := newRouter(f, node)
	if err != nil {
		return err
	}
	port, err := r.kernel.Port()
	if err != nil {
		return fmt.Errorf("opening netlink: %w", err)
	}
	runner := node.AddBeforePods(reconcile.Spec{Name: "routes", Failure: SyncFailed}, r)
	node.Feed.OnChange(runner.Wake)
	node.WireGuard.OnChange(runner.Wake)
	if node.TakeOver != nil {
		node.TakeOver.Flannel.OnChange(runner.Wake)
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
	node.Silent.OnChange(runner.Wake)
	node.HeldRanges.OnChange(runner.Wake)
	r.probes = startProbes(node, &r.in, runner.Wake)
	node.Status.AddNode(r.describe)
	node.Status.AddPeers(r.describePeers)
	return nil
}

// Remove takes away the tunnel, the routes and rules, and the table, and gives back the reverse path filters.
func (*Feature) Remove(folders feature.Folders) (removed []string, err error) {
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
