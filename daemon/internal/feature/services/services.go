// Package services takes kube-proxy's place. It writes the nftables table
// owned.ServicesTable, ends UDP flows to endpoints that left, answers load
// balancers' health checks, sizes the conntrack table, and empties the rules
// that a removed kube-proxy left. It keeps the file owned.ServiceProxyFile.
// The table stays when the daemon stops.
package services

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/plan"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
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
	// AddressRefused means that a Service claims an address and port that the cluster relies on.
	AddressRefused problem.Kind = "ServiceAddressRefused"
	// EndpointIgnored means that an EndpointSlice names an address that no Service may lead to.
	EndpointIgnored problem.Kind = "ServiceEndpointIgnored"
	// LeftOut means that a Service is past a limit, or that the kernel refuses its rules.
	LeftOut problem.Kind = "ServiceLeftOut"
	// TurnedOff means that the proxy is off on a node that has relied on it, and that nothing has taken its place.
	TurnedOff problem.Kind = "ServiceProxyTurnedOff"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Network        *wake.Value[plan.Network]
	BalancerRanges balancer.Ranges
}

// Outputs are what other features may read.
type Outputs struct {
	// Proxy says whether the proxy serves now, and which Services it left out. It is set before any part runs,
	// and then at each change. It is nil without the proxy.
	Proxy *wake.Value[model.ProxyState]
	// HealthPorts are the Services' healthCheckNodePorts, in order. It is nil without the proxy.
	HealthPorts *wake.Value[[]uint16]
}

// Feature is the Service proxy.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{Proxy: new(wake.Value[model.ProxyState]), HealthPorts: new(wake.Value[[]uint16])}}
}

// Settings are the feature's flags.
type Settings struct {
	enabled       bool
	removeRules   bool
	nodePortCIDRs []netip.Prefix
	healthAddress string
}

// Flags defines --service-proxy and its settings.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.enabled, "service-proxy", false, "serve Services, in place of kube-proxy")
	flags.BoolVar(&s.removeRules, "remove-service-rules", false,
		"without --service-proxy, remove its rules even though no kube-proxy runs")
	flags.Var(flagvalue.CIDRs(&s.nodePortCIDRs), "node-port-cidr",
		"open NodePorts only on the node's addresses in this range (repeatable; default: all but loopback)")
	flags.StringVar(&s.healthAddress, "service-health-address", ":"+kubeproxy.HealthPort,
		"`address` at which load balancers check the Service proxy; empty for none")
}

// Check refuses settings with which the proxy cannot work.
func (s *Settings) Check(cfg feature.Config) error {
	if s.enabled && cfg.ClusterFile != "" {
		return errors.New("--service-proxy needs an API server, since a cluster file has no Services")
	}
	if s.enabled && s.removeRules {
		return errors.New("--remove-service-rules is for turning the Service proxy off; leave out --service-proxy")
	}
	if _, _, err := net.SplitHostPort(s.healthAddress); err != nil && s.healthAddress != "" {
		return fmt.Errorf("--service-health-address must be HOST:PORT, such as :10256: %w", err)
	}
	return nil
}

// Start adds the proxy's parts.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	stored, err := readRecord(node.Folders.Data)
	if err != nil {
		return err
	}
	if stored != nil && node.API != nil {
		node.API.SetDetour(stored.detour())
	}
	if !f.enabled {
		f.startOff(stored != nil)
		return nil
	}
	if stored == nil {
		node.API.SetDetour(kube.LocalDetour())
	}
	p := newProxy(f)
	rules := node.Parts.Add(reconcile.Spec{Name: "services", Failure: Stale}, p)
	written := []*wake.Latch{rules.Synced}
	p.flows.runner = node.Parts.Add(reconcile.Spec{Name: "service flows", Failure: Stale}, &p.flows)
	p.clients.runner = node.Parts.Add(reconcile.Spec{Name: "service affinity", Failure: Stale}, &p.clients)
	rival := &takeOver{self: &p.self}
	node.Parts.Add(reconcile.Spec{Name: "kube-proxy", Failure: Leftovers, After: written}, rival)
	node.Parts.Add(reconcile.Spec{Name: "conntrack", Failure: Stale, After: written}, tuning{node.Folders.Sysctls})
	events := &publish.Events{Client: node.API, Host: node.NodeName, Current: p.warnings}
	checks := &healthServer{address: f.healthAddress, proxy: p, rival: rival, servicePorts: f.HealthPorts}
	file := &recorder{dataDir: node.Folders.Data, proxy: p, client: node.API}
	if stored != nil {
		file.last, p.holders = *stored, stored.holders()
	}
	p.followers = []*reconcile.Runner{
		node.Parts.Add(reconcile.Spec{Name: "service events"}, events),
		node.Parts.Add(reconcile.Spec{Name: "service health", Failure: HealthPortClosed}, checks),
		node.Parts.Add(reconcile.Spec{Name: "service record", Failure: Stale, After: written}, file),
	}

	p.feed = node.Services.Follow(ctx, node.API, rules.Wake)
	p.hostPorts = hostPortWatch{client: node.API, changed: rules.Wake}
	p.self.OnChange(rules.Wake)
	servicewatch.FollowNode(ctx, node.API, node.NodeName, p.self.Set)
	f.Network.OnChange(rules.Wake)
	node.API.Dialled.OnChange(rules.Wake)
	node.Kernel.OnTable(owned.ServicesTable, rules.Damaged)
	feature.Answer(node, "GET "+status.ServicesPath, p.list)
	return node.Metrics.Register(collector{p})
}

// startOff clears away what an earlier daemon left, but keeps it while the node has no other proxy.
func (f *Feature) startOff(recorded bool) {
	node := f.Node
	feature.Answer(node, "GET "+status.ServicesPath, answerOff)
	spec := reconcile.Spec{Name: "services", Failure: Stale}
	reliedOn := recorded || len(servedFamilies()) > 0
	if !reliedOn || f.removeRules || node.API == nil {
		node.ClearAway(spec, Remove)
		return
	}
	part := &handBack{Feature: f}
	part.readTable()
	node.Kernel.OnTable(owned.ServicesTable, node.Parts.Add(spec, part).Damaged)
}

// Remove takes away the table and the record. The conntrack settings stay, as kube-proxy's do.
func Remove(folders feature.Folders) ([]string, error) {
	table, tableErr := feature.RemoveTable(owned.ServicesTable)
	file, fileErr := feature.RemoveFiles(recordFile(folders.Data).Path)
	return slices.Concat(table, file), errors.Join(tableErr, fileErr)
}
