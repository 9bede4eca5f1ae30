// Package bgp tells routers of the node's pod ranges, and of the LoadBalancer
// addresses that it can serve. It dials out, listens on no port, and installs
// nothing that it hears. The messages are gobgp's; its server is left out for its size.
package bgp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Failed      problem.Kind = "BGPFailed"
	SessionDown problem.Kind = "BGPSessionDown"
)

// Feature is BGP. --bgp-asn turns it on.
type Feature struct {
	own          asn
	peers        peers
	communities  communities
	passwordFile string
	hold         time.Duration
	graceful     bool
}

// Flags defines the --bgp flags.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.Var(&f.own, "bgp-asn", "announce pod ranges and LoadBalancer addresses by BGP, from this AS")
	flags.Var(&f.peers, "bgp-peer", "a router, and its AS (repeatable)")
	flags.Var(&f.communities, "bgp-community", "a community for all routes (repeatable)")
	flags.StringVar(&f.passwordFile, "bgp-password-file", "",
		"`file` with the TCP MD5 password, or with lines of ADDRESS=PASSWORD")
	flags.DurationVar(&f.hold, "bgp-hold-time", 9*time.Second, "how long a router waits for a silent node")
	flags.BoolVar(&f.graceful, "bgp-graceful-restart", true, "routers keep the routes while the daemon restarts")
}

// Check refuses flags that would have no effect, and what no router would take.
func (f *Feature) Check(feature.Config) error {
	switch {
	case f.own == 0 && len(f.peers)+len(f.communities)+len(f.passwordFile) > 0:
		return errors.New("--bgp-asn is missing; give the nodes' AS number, such as 64512")
	case f.hold < 3*time.Second || f.hold > 65535*time.Second:
		return fmt.Errorf("--bgp-hold-time is %s, and must be from 3s to 65535s", f.hold)
	}
	_, err := readPassword(f.passwordFile, netip.Addr{})
	return err
}

// Start adds the part. It has to come before routing, which then probes peers behind routers too.
func (f *Feature) Start(ctx context.Context, node *feature.Node) error {
	spec := reconcile.Spec{Name: "bgp", Failure: Failed}
	if f.own == 0 {
		if _, err := os.Stat(recordPath(node.Folders.Data)); err == nil {
			node.ClearAway(spec, f.Remove)
		}
		return nil
	}
	node.BGP = true
	p := &part{Feature: f, node: node, book: balancer.Book{Ranges: node.BalancerRanges}}
	p.sessions.Set(new([]*session))
	spec.After = []*wake.Latch{node.Routed} // no traffic is drawn before it can be forwarded
	p.runner = node.Parts.Add(spec, p)
	if len(node.BalancerRanges) > 0 {
		p.feed = node.Services.Follow(ctx, node.API, p.runner.Wake)
	}
	node.Network.OnChange(p.runner.Wake)
	node.Status.AddNode(func(s *status.Node) { s.BGP = p.describe() })
	return node.Metrics.Register(sessionMetrics{p})
}

type part struct {
	*Feature
	node   *feature.Node
	runner *reconcile.Runner
	// feed is nil without LoadBalancer addresses.
	feed     *servicewatch.Feed
	book     balancer.Book
	offer    wake.Value[offer]
	sessions wake.Value[[]*session]
}

// Sync opens no session until all is known, so that the first update after a restart is complete.
func (p *part) Sync(ctx context.Context, full bool) (reconcile.Result, error) {
	result := reconcile.Result{Planned: true}
	if p.feed != nil {
		changes, synced := p.feed.Drain()
		result.Report(Failed, p.feed.Err())
		if !synced {
			result.Waiting = true
			return result, nil
		}
		p.book.Update(changes)
	}
	network := p.node.Network.Get()
	if next := p.offerOf(network); !reflect.DeepEqual(next, p.offer.Get()) {
		p.offer.Set(next)
		for _, s := range *p.sessions.Get() {
			s.changed.Raise()
		}
	}
	wanted, err := p.termsOf(network)
	result.Report(Failed, err)
	if err == nil { // else a mistyped annotation would end the sessions that run
		if changed := p.keepSessions(ctx, wanted); changed || full {
			err = p.record(&result, wanted)
			result.Report(Failed, err)
			result.Retry = err != nil
		}
	}
	for _, s := range p.describe() {
		if s.Cause != "" {
			result.Report(SessionDown,
				fmt.Errorf("the BGP session with %s (AS %d) is down: %s", s.Peer, s.ASN, s.Cause))
		}
	}
	return result, nil
}

// offerOf is empty for a Node that is deleted. One that is only excluded keeps its pod ranges, as its pods still run.
func (p *part) offerOf(network *plan.Network) *offer {
	o := &offer{v4: network.Host.V4, v6: network.Host.V6, communities: p.communities}
	self := p.node.Nodes.Get().Find(p.node.NodeName)
	if self == nil {
		return o
	}
	o.routes = slices.Clone(network.Local.Covered) // a refused range would draw away what it overlaps
	for a, address := range p.book.Addresses {
		if address.HasEndpoints && address.CanServe(self) {
			o.routes = append(o.routes, ips.Single(a))
		}
	}
	slices.SortFunc(o.routes, netip.Prefix.Compare)
	return o
}

func (p *part) termsOf(network *plan.Network) (wanted []terms, err error) {
	own, routers := p.own, p.peers
	if text := network.Self.BGP.ASN; text != "" {
		if err := own.Set(text); err != nil {
			return nil, fmt.Errorf("the annotation %s: %w", owned.BGPASNAnnotation, err)
		}
	}
	if text := network.Self.BGP.Peers; text != "" {
		routers = nil
		if err := routers.Set(text); err != nil {
			return nil, fmt.Errorf("the annotation %s: %w", owned.BGPPeersAnnotation, err)
		}
	}
	sum := sha256.Sum256([]byte(p.node.NodeName))
	id := cmp.Or(network.Host.V4, netip.AddrFrom4([4]byte{10, sum[0], sum[1], sum[2]}))
	for _, router := range routers {
		wanted = append(wanted, terms{Peer: router, Own: own, ID: id, Hold: p.hold, Graceful: p.graceful})
	}
	return wanted, nil
}

func (p *part) keepSessions(ctx context.Context, wanted []terms) (changed bool) {
	var next []*session
	for _, s := range *p.sessions.Get() {
		if slices.Contains(wanted, s.terms) {
			next = append(next, s)
			continue
		}
		s.stop(errLeave)
		<-s.ended
		changed = true
	}
	for _, t := range wanted {
		if !slices.ContainsFunc(next, func(s *session) bool { return s.terms == t }) {
			next = append(next, p.startSession(ctx, t))
			changed = true
		}
	}
	p.sessions.Set(&next)
	return changed
}

func (p *part) startSession(ctx context.Context, t terms) *session {
	s := &session{
		terms: t, passwordFile: p.passwordFile, offer: &p.offer, changed: wake.New(), ended: make(chan struct{}),
	}
	s.state.Set(&status.BGPSession{Peer: t.Peer.Addr, ASN: uint32(t.Peer.ASN), Announced: []netip.Prefix{}})
	wake.OnChangeOf(&s.state, func(state *status.BGPSession) string { return state.Cause }, p.runner.Wake)
	ctx, s.stop = context.WithCancelCause(ctx)
	go s.run(ctx)
	return s
}

func (p *part) record(result *reconcile.Result, wanted []terms) error {
	sessions := make([]recorded, len(wanted))
	for i, t := range wanted {
		password, _ := readPassword(p.passwordFile, t.Peer.Addr) // its session reports an error
		sessions[i] = recorded{t, password}
	}
	written, err := writeRecord(p.node.Folders.Data, sessions)
	result.Note(written && err == nil, recordPath(p.node.Folders.Data))
	return err
}

func (p *part) describe() (sessions []status.BGPSession) {
	for _, s := range *p.sessions.Get() {
		sessions = append(sessions, *s.state.Get())
	}
	return sessions
}
