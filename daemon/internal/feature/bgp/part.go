package bgp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

const (
	// A starting daemon waits for the API server for waitForAPI, and then announces what the last daemon did.
	waitForAPI = 2 * time.Second
	// It waits for the Service proxy's first write for waitForProxy, and then announces only its pod ranges.
	waitForProxy = 20 * time.Second
	// While it waits, it looks again every pollEvery.
	pollEvery = 100 * time.Millisecond
)

type part struct {
	*Feature
	runner   *reconcile.Runner
	started  time.Time
	offer    wake.Value[offer]
	sessions wake.Value[[]*session]

	basisFile statefile.File[basis]
	// restored is the last daemon's basis, and stored the last that this one wrote. Either may be nil.
	restored, stored *basis
	// exchange is nil without LoadBalancer addresses.
	exchange *healthExchange
	yielding yielding
}

// Sync opens no session until all is known, so that the first update after a restart is complete.
func (p *part) Sync(ctx context.Context, full bool) (reconcile.Result, error) {
	result := reconcile.Result{Planned: true}
	view := p.Balancer.Get()
	base, known := p.basis(view)
	if !known {
		result.Waiting, result.Again = true, pollEvery
		return result, nil
	}
	if view != nil {
		p.yielding.update(view, p.exchange.takeAnswers(), time.Now())
		p.exchange.ask(p.yielding.whomToAsk(view, time.Now()))
		base.HasServed, base.Demotion = p.yielding.hasServed, p.yielding.demotion
		if view.Health != election.Healthy {
			result.Again = askEvery
		}
	}
	if !p.Routed.IsOpen() {
		result.Again = askEvery
	}
	if next := p.offerOf(base, view); !reflect.DeepEqual(next, p.offer.Get()) {
		p.offer.Set(next)
		for _, s := range *p.sessions.Get() {
			s.changed.Raise()
		}
	}
	wanted, err := p.termsOf(base)
	result.Report(Failed, err)
	if err == nil { // else a mistyped annotation would end the sessions that run
		if changed := p.keepSessions(ctx, wanted); changed || full {
			err = p.record(&result, wanted)
			result.Report(Failed, err)
			result.Retry = err != nil
		}
	}
	result.Report(Failed, p.store(base))
	for _, s := range p.describe() {
		if s.Cause != "" {
			result.Report(SessionDown,
				fmt.Errorf("the BGP session with %s (AS %d) is down: %s", s.Peer, s.ASN, s.Cause))
		}
	}
	return result, nil
}

// basis returns false while the routes are not all known, or while their traffic could not be forwarded yet.
func (p *part) basis(view *balancer.View) (_ basis, known bool) {
	waited := time.Since(p.started)
	if p.Egress.Get() == nil && waited < waitForAPI {
		return basis{}, false
	}
	if len(p.BalancerRanges) > 0 {
		if view == nil || view.Restored && waited < waitForAPI {
			return basis{}, false
		}
		if view.Health == election.Broken && !p.yielding.hasServed && waited < waitForProxy {
			return basis{}, false
		}
	}
	if network := p.Network.Get(); network != nil && p.Routed.IsOpen() {
		return basisOf(network, p.Nodes.Get().Find(p.Node.NodeName) != nil), true
	}
	if p.restored != nil && waited >= waitForAPI {
		return *p.restored, true
	}
	return basis{}, false
}

func (p *part) store(base basis) error {
	if reflect.DeepEqual(&base, p.stored) {
		return nil
	}
	if _, err := p.basisFile.Write(base); err != nil {
		return err
	}
	p.stored = &base
	return nil
}

// offerOf keeps the pod ranges of a node that yields its addresses or is excluded, as its pods still run.
func (p *part) offerOf(base basis, view *balancer.View) *offer {
	o := &offer{routes: map[netip.Prefix]demotion{}, host: &base.Host, communities: p.communities}
	for _, r := range base.Ranges {
		o.routes[r] = 0
	}
	if held := p.Egress.Get(); held != nil {
		for _, a := range *held {
			o.routes[ips.Single(a)] = 0
		}
	}
	if view == nil {
		return o
	}
	now := time.Now()
	for a, address := range view.Addresses {
		if address.HasEndpoints && view.CanServe(view.Self, a) && !p.yielding.withdraws(view, a, now) {
			o.routes[ips.Single(a)] = p.yielding.demotion
		}
	}
	return o
}

// ownHealth is what other nodes are told. A node with no session can take over nothing.
func (p *part) ownHealth() election.Health {
	view := p.Balancer.Get()
	if view == nil || !p.SessionUp() {
		return election.Broken
	}
	return view.Health
}

func (p *part) termsOf(base basis) (wanted []terms, err error) {
	own, routers := p.own, p.peers
	if text := base.Overrides.ASN; text != "" {
		if err := own.Set(text); err != nil {
			return nil, fmt.Errorf("the annotation %s: %w", owned.BGPASNAnnotation, err)
		}
	}
	if text := base.Overrides.Peers; text != "" {
		routers = nil
		if err := routers.Set(text); err != nil {
			return nil, fmt.Errorf("the annotation %s: %w", owned.BGPPeersAnnotation, err)
		}
	}
	sum := sha256.Sum256([]byte(p.Node.NodeName))
	id := cmp.Or(base.Host.V4, netip.AddrFrom4([4]byte{10, sum[0], sum[1], sum[2]}))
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
	written, err := recordFile(p.Node.Folders.Data).Write(record{sessions})
	result.Note(written && err == nil, recordPath(p.Node.Folders.Data))
	return err
}

func (p *part) describe() (sessions []status.BGPSession) {
	for _, s := range *p.sessions.Get() {
		sessions = append(sessions, *s.state.Get())
	}
	return sessions
}
