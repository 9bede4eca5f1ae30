// Package services takes kube-proxy's place. It writes the nftables table
// owned.ServicesTable, ends UDP flows to endpoints that left, answers load
// balancers' health checks, sizes the conntrack table, and empties the rules
// that a removed kube-proxy left. The table stays when the daemon stops.
package services

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/flagvalue"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	// Stale means that the kernel may lag behind the Services.
	Stale problem.Kind = "ServicesStale"
	// TwoProxies means that kube-proxy runs too.
	TwoProxies problem.Kind = "KubeProxyStillRuns"
	// Leftovers means that something of a removed kube-proxy may still answer.
	Leftovers problem.Kind = "KubeProxyLeftovers"
	// HealthPortClosed means that a load balancer cannot check this node.
	HealthPortClosed problem.Kind = "ServiceHealthPortClosed"
	// AddressTaken means that two Services claim one address and port. It concerns the one that lost.
	AddressTaken problem.Kind = "ServiceAddressTaken"
)

// Feature is the Service proxy.
type Feature struct {
	enabled       bool
	nodePortCIDRs []netip.Prefix
	healthAddress string
}

// Flags defines --service-proxy and its settings.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.enabled, "service-proxy", false, "serve Services, in place of kube-proxy")
	flags.Var(flagvalue.CIDRs(&f.nodePortCIDRs), "node-port-cidr",
		"open NodePorts only on the node's addresses in this range (repeatable; default: all but loopback)")
	flags.StringVar(&f.healthAddress, "service-health-address", ":"+kubeProxyHealthPort,
		"`address` at which load balancers check the Service proxy; empty for none")
}

// Check refuses settings with which the proxy cannot work.
func (f *Feature) Check(cfg feature.Config) error {
	if f.enabled && cfg.ClusterFile != "" {
		return errors.New("--service-proxy needs an API server, since a cluster file has no Services")
	}
	if _, _, err := net.SplitHostPort(f.healthAddress); err != nil && f.healthAddress != "" {
		return fmt.Errorf("--service-health-address must be HOST:PORT, such as :10256: %w", err)
	}
	return nil
}

// Start adds the proxy's parts.
func (f *Feature) Start(ctx context.Context, node *feature.Node) error {
	if !f.enabled {
		feature.Answer(node, "GET "+status.ServicesPath, answerOff)
		node.ClearAway(reconcile.Spec{Name: "services", Failure: Stale}, f.handBack)
		return nil
	}
	p := newProxy(node, f.nodePortCIDRs)
	rules := node.Parts.Add(reconcile.Spec{Name: "services", Failure: Stale}, p)
	written := []*wake.Latch{rules.Synced}
	p.flows.runner = node.Parts.Add(reconcile.Spec{Name: "service flows", Failure: Stale}, &p.flows)
	events := &kube.Events{Client: node.API, Host: node.NodeName, Current: p.warnings}
	p.events = node.Parts.Add(reconcile.Spec{Name: "service events"}, events)
	rival := &takeOver{self: &p.self}
	node.Parts.Add(reconcile.Spec{Name: "kube-proxy", Failure: Leftovers, After: written}, rival)
	checks := &healthServer{address: f.healthAddress, proxy: p, rival: rival, servicePorts: &node.HealthPorts}
	p.checks = node.Parts.Add(reconcile.Spec{Name: "service health", Failure: HealthPortClosed}, checks)
	node.Parts.Add(reconcile.Spec{Name: "conntrack", Failure: Stale, After: written}, tuning{node.Folders.Sysctls})

	p.feed = node.Services.Follow(ctx, node.API, rules.Wake)
	p.self.OnChange(rules.Wake)
	go servicewatch.FollowNode(ctx, node.API, node.NodeName, func(self model.Node) { p.self.Set(&self) })
	node.Network.OnChange(rules.Wake)
	node.Kernel.OnTable(owned.ServicesTable, rules.Damaged)
	node.BeforeReady = append(node.BeforeReady,
		feature.Condition{Met: rules.Synced, Unmet: "the Services are not written yet"})
	feature.Answer(node, "GET "+status.ServicesPath, p.list)
	return node.Metrics.Register(collector{p})
}

// handBack removes the table, but not while a kube-proxy that has started is still without rules.
func (f *Feature) handBack(folders feature.Folders) ([]string, error) {
	if families := servedFamilies(); len(families) > 0 && kubeProxyRuns(nil) && !kubeProxyServes(families) {
		return nil, errors.New("keeping the Service proxy's last rules until kube-proxy has written its own")
	}
	return f.Remove(folders)
}

// Remove takes away the table. The conntrack settings stay, as kube-proxy's do.
func (*Feature) Remove(feature.Folders) ([]string, error) {
	return feature.RemoveTable(owned.ServicesTable)
}
