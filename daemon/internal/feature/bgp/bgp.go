// Package bgp tells routers of the node's pod ranges, and of the LoadBalancer and egress
// addresses that it can serve. It dials out, listens on no port, and installs
// nothing that it hears. The messages are gobgp's; its server is left out for its size.
package bgp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/statefile"
)

// The problems that this package reports.
const (
	Failed      problem.Kind = "BGPFailed"
	SessionDown problem.Kind = "BGPSessionDown"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Nodes          *wake.Value[cluster.List[*cluster.Node]]
	Network        *wake.Value[plan.Network]
	Routed         *wake.Latch
	Balancer       *wake.Value[balancer.View]
	BalancerRanges balancer.Ranges
	// Egress are the egress addresses that this node holds.
	Egress *wake.Value[[]netip.Addr]
}

// Feature is BGP. --bgp-asn turns it on.
type Feature struct {
	Inputs
	// part is nil while BGP is off.
	part *part
}

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{Inputs: in} }

// SessionUp reports whether some router hears this node. It is safe for concurrent use after Start.
func (f *Feature) SessionUp() bool {
	return f.part != nil && slices.ContainsFunc(f.part.describe(), func(s status.BGPSession) bool { return s.Up })
}

// Settings are the feature's flags.
type Settings struct {
	own          asn
	peers        peers
	communities  communities
	passwordFile string
	hold         time.Duration
	graceful     bool
}

// Flags defines the --bgp flags.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(&s.own, "bgp-asn", "announce pod ranges and LoadBalancer addresses by BGP, from this AS")
	flags.Var(&s.peers, "bgp-peer", "a router, and its AS (repeatable)")
	flags.Var(&s.communities, "bgp-community", "a community for all routes (repeatable)")
	flags.StringVar(&s.passwordFile, "bgp-password-file", "",
		"`file` with the TCP MD5 password, or with lines of ADDRESS=PASSWORD")
	flags.DurationVar(&s.hold, "bgp-hold-time", 9*time.Second, "how long a router waits for a silent node")
	flags.BoolVar(&s.graceful, "bgp-graceful-restart", true, "routers keep the routes while the daemon restarts")
}

// On reports whether the node speaks BGP.
func (s *Settings) On() bool { return s.own != 0 }

// Check refuses flags that would have no effect, and what no router would take.
func (s *Settings) Check() error {
	switch {
	case s.own == 0 && len(s.peers)+len(s.communities)+len(s.passwordFile) > 0:
		return errors.New("--bgp-asn is missing; give the nodes' AS number, such as 64512")
	case s.hold < 3*time.Second || s.hold > 65535*time.Second:
		return fmt.Errorf("--bgp-hold-time is %s, and must be from 3s to 65535s", s.hold)
	}
	_, err := readPassword(s.passwordFile, netip.Addr{})
	return err
}

// Start adds the part.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	spec := reconcile.Spec{Name: "bgp", Failure: Failed}
	if !f.On() {
		if _, err := os.Stat(recordPath(node.Folders.Data)); err == nil {
			node.ClearAway(spec, Remove)
		}
		return nil
	}
	p := &part{
		Feature: f, started: time.Now(),
		basisFile: statefile.File[basis]{Path: basisPath(node.Folders.Data), Version: 1, Mode: 0o600},
	}
	p.sessions.Set(new([]*session))
	var last basis
	if exists, err := p.basisFile.Read(&last); exists && err == nil { // writing reports a file that is refused
		p.restored = &last
		p.yielding = yielding{hasServed: p.restored.HasServed, demotion: p.restored.Demotion}
	}
	f.part, p.runner = p, node.Parts.Add(spec, p)
	if len(f.BalancerRanges) > 0 {
		var err error
		p.exchange, err = openHealthExchange(ctx, node.NodeName, p.ownHealth, p.runner.Wake)
		if err != nil {
			return err
		}
	}
	f.Balancer.OnChange(p.runner.Wake)
	f.Egress.OnChange(p.runner.Wake)
	f.Network.OnChange(p.runner.Wake)
	node.Status.AddNode(func(s *status.Node) { s.BGP = p.describe() })
	return node.Metrics.Register(sessionMetrics{p})
}
