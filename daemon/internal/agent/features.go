package agent

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/announce"
	"github.com/podway/podway/daemon/internal/feature/bgp"
	"github.com/podway/podway/daemon/internal/feature/disconnect"
	"github.com/podway/podway/daemon/internal/feature/drops"
	"github.com/podway/podway/daemon/internal/feature/egress"
	"github.com/podway/podway/daemon/internal/feature/enforce"
	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/flows"
	"github.com/podway/podway/daemon/internal/feature/health"
	"github.com/podway/podway/daemon/internal/feature/hostfw"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/feature/isolate"
	"github.com/podway/podway/daemon/internal/feature/pods"
	"github.com/podway/podway/daemon/internal/feature/ranges"
	"github.com/podway/podway/daemon/internal/feature/routing"
	"github.com/podway/podway/daemon/internal/feature/services"
	"github.com/podway/podway/daemon/internal/feature/takeover"
	"github.com/podway/podway/daemon/internal/feature/wireguard"
)

// Settings are the flags that belong to one feature each.
type Settings struct {
	takeOver takeover.Settings
	services services.Settings
	policy   enforce.Settings
	balancer announce.Settings
	bgp      bgp.Settings
	egress   egress.Settings
	routing  routing.Settings
	fastPath fastpath.Settings
	flows    flows.Settings
	install  install.Settings
}

// Flags defines them all.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	s.routing.Flags(flags)
	s.policy.Flags(flags)
	s.fastPath.Flags(flags)
	s.flows.Flags(flags)
	s.services.Flags(flags)
	s.balancer.Flags(flags)
	s.bgp.Flags(flags)
	s.egress.Flags(flags)
	s.takeOver.Flags(flags)
	s.install.Flags(flags)
}

// Check refuses settings that are wrong together. It runs before anything is touched.
func (s *Settings) Check(cfg feature.Config) error {
	return errors.Join(s.takeOver.Check(cfg), s.services.Check(cfg), s.balancer.Check(cfg), s.bgp.Check(),
		s.egress.Check(cfg), s.flows.Check())
}

// features are all of a daemon's, and those of their outputs that the agent itself reports.
type features struct {
	all      []feature.Feature
	routing  routing.Outputs
	proxy    services.Outputs
	balancer announce.Outputs
	health   health.Outputs
	install  install.Outputs
}

// newFeatures hands each feature the outputs of others. It changes nothing on the node, but for the record with
// which a takeover begins. So a node that cannot be taken over stays as it was.
func newFeatures(ctx context.Context, node *feature.Node, s Settings) (*features, error) {
	if err := s.balancer.Recall(node.Folders.Data); err != nil {
		return nil, err
	}
	// Routing makes the plan that the others follow, and some of them add to the next plan.
	routes := routing.NewOutputs()
	nodes, network, routed := routes.Nodes, routes.Network, routes.Routed

	policy := enforce.New(enforce.Inputs{Node: node, Settings: s.policy, Nodes: nodes, Network: network})
	takeOver, err := takeover.New(ctx, takeover.Inputs{
		Node: node, Settings: s.takeOver, Nodes: nodes, Routed: routed, AwaitPolicy: policy.AwaitPolicy,
	})
	if err != nil {
		return nil, err
	}
	encryption := wireguard.New(wireguard.Inputs{Node: node, Network: network, Routed: routed})
	probes := health.New(health.Inputs{Node: node, Network: network, Routed: routed})
	extraRanges := ranges.New(ranges.Inputs{Node: node, Network: network, Routed: routed})
	router := routing.New(routing.Inputs{
		Node: node, Settings: s.routing, WireGuard: encryption.WireGuard, Silent: probes.Silent,
		HeldRanges: extraRanges.HeldRanges, TakeOver: takeOver.TakeOver,
	}, routes)
	plugin := install.New(install.Inputs{
		Node: node, Settings: s.install, Network: network, TakeOver: takeOver.TakeOver,
	})
	attachments := pods.New(pods.Inputs{Node: node, Network: network, TakeOver: takeOver.TakeOver})

	proxy := services.New(services.Inputs{
		Node: node, Settings: s.services, Network: network, BalancerRanges: s.balancer.BalancerRanges,
	})
	balancer := announce.New(announce.Inputs{
		Node: node, Settings: s.balancer, Nodes: nodes, Network: network, Routed: routed, Proxy: proxy.Proxy,
	})
	egressOutputs := egress.NewOutputs()
	routers := bgp.New(bgp.Inputs{
		Node: node, Settings: s.bgp, Nodes: nodes, Network: network, Routed: routed,
		Balancer: balancer.Balancer, BalancerRanges: s.balancer.BalancerRanges, Egress: egressOutputs.Announced,
	})
	waysOut := egress.New(egress.Inputs{
		Node: node, Settings: s.egress, Nodes: nodes, Network: network, BalancerRanges: s.balancer.BalancerRanges,
		NoMasquerade: s.routing.NoMasquerade(), SessionUp: routers.SessionUp,
	}, egressOutputs)
	firewall := hostfw.New(hostfw.Inputs{
		Node: node, Network: network, WireGuard: encryption.WireGuard,
		Proxy: proxy.Proxy, HealthPorts: proxy.HealthPorts, Egress: len(s.egress.Ranges) > 0,
	})

	isolation := isolate.New(isolate.Inputs{Node: node})
	ending := disconnect.New(disconnect.Inputs{Node: node, Policy: policy.Policy, AwaitPolicy: policy.AwaitPolicy})
	refused := drops.New(drops.Inputs{Node: node, Policy: policy.Policy, Isolated: isolation.Isolated})
	record := flows.New(flows.Inputs{
		Node: node, Settings: s.flows, Nodes: nodes, Policy: policy.Policy, Isolated: isolation.Isolated,
		Drops: refused.Logged,
	})
	fastPath := fastpath.New(fastpath.Inputs{
		Node: node, Settings: s.fastPath, Network: network, Ready: plugin.Ready, Tally: record.Tally,
		ServesEgress: len(s.egress.Ranges) > 0, Egress: egressOutputs.Way,
	})

	return &features{
		all: []feature.Feature{
			router, encryption, probes, extraRanges, plugin, attachments, fastPath, firewall,
			policy, isolation, ending, refused, record, proxy, balancer, routers, waysOut, takeOver,
		},
		routing: routes, proxy: proxy.Outputs, balancer: balancer.Outputs,
		health: probes.Outputs, install: plugin.Outputs,
	}, nil
}
