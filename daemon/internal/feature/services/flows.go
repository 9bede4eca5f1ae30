package services

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"

	"go4.org/netipx"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/conntrack"
)

// flowSweeper is the part that ends stale UDP flows. A sender that keeps its port would stay on its
// first endpoint for ever.
type flowSweeper struct {
	runner *reconcile.Runner
	table  *conntrack.Table
	// noted belongs to the proxy's goroutine, until the rules are written.
	noted sweep

	mu  sync.Mutex
	due sweep
}

// sweep is what to look for.
type sweep struct {
	// frontends have the route whose endpoints keep their flows, or nil if the frontend is gone.
	frontends map[model.Frontend]*model.Route
	// unused, which may be nil, holds addresses that no flow should be translated from, but for frontends.
	unused *netipx.IPSet
	// shared says where NodePorts are open.
	shared sharedRules
}

func (s *sweep) set(f model.Frontend, route *model.Route) {
	if s.frontends == nil {
		s.frontends = map[model.Frontend]*model.Route{}
	}
	s.frontends[f] = route
}

func (s *sweep) merge(newer sweep) {
	if newer.isEmpty() {
		return
	}
	for f, route := range newer.frontends {
		s.set(f, route)
	}
	s.unused, s.shared = cmp.Or(newer.unused, s.unused), newer.shared
}

func (s *sweep) isEmpty() bool { return s.frontends == nil && s.unused == nil }

func udpRoutes(share model.Share) map[model.Frontend]*model.Route {
	routes := map[model.Frontend]*model.Route{}
	for _, r := range share.Routes {
		if r.Protocol == model.UDP {
			routes[r.Frontend] = r
		}
	}
	return routes
}

// noteEarlier takes the frontends of an earlier daemon, which are gone unless noteChange has them too.
func (s *flowSweeper) noteEarlier(slots model.Slots) {
	for f := range slots.Endpoints {
		if f.Protocol == model.UDP {
			s.noted.set(f, nil)
		}
	}
}

func (s *flowSweeper) noteChange(before, after model.Share) {
	old, now := udpRoutes(before), udpRoutes(after)
	for f := range old {
		if now[f] == nil {
			s.noted.set(f, nil)
		}
	}
	for f, route := range now {
		if was := old[f]; was == nil || !haveSameEndpoints(was, route) {
			s.noted.set(f, route)
		}
	}
}

// haveSameEndpoints is quick, and may say no where a change of the slices had no effect on these routes.
func haveSameEndpoints(a, b *model.Route) bool {
	samePort := a.Service.Ports[a.Index].Name == b.Service.Ports[b.Index].Name
	return samePort && slices.Equal(a.Service.Slices, b.Service.Slices)
}

// noteAll is for when the rules were missing, or were another proxy's.
func (s *flowSweeper) noteAll(all model.Share, serviceRanges []netip.Prefix) {
	s.noteChange(model.Share{}, all)
	var unused netipx.IPSetBuilder
	for _, r := range serviceRanges {
		unused.AddPrefix(r)
	}
	for _, service := range all.Services {
		if service.OtherProxy {
			for _, addr := range service.ClusterIPs {
				unused.Remove(addr)
			}
		}
	}
	for f := range s.noted.frontends {
		unused.Remove(f.Addr)
	}
	s.noted.unused, _ = unused.IPSet()
}

// start has the stale flows of the noted frontends deleted. The rules must be written by now, or a flow could
// return to its old endpoint.
func (s *flowSweeper) start(shared sharedRules) {
	if s.noted.isEmpty() {
		return
	}
	s.noted.shared = shared
	s.mu.Lock()
	s.due.merge(s.noted)
	s.mu.Unlock()
	s.noted = sweep{}
	s.runner.Wake()
}

func (s *flowSweeper) Sync(context.Context, bool) (reconcile.Result, error) {
	s.mu.Lock()
	due := s.due
	s.due = sweep{}
	s.mu.Unlock()
	if due.isEmpty() {
		return reconcile.Result{}, nil
	}
	err := s.run(due)
	if err != nil {
		s.mu.Lock()
		due.merge(s.due)
		s.due = due
		s.mu.Unlock()
	}
	return reconcile.Result{}, err
}

func (s *flowSweeper) run(due sweep) error {
	own, err := ownAddrs()
	if err != nil {
		return err
	}
	if s.table == nil {
		s.table, err = conntrack.Open()
		if err != nil {
			return err
		}
	}
	stale := staleFlows{sweep: due, own: own, serving: map[servicePort][]netip.AddrPort{}}
	err = s.table.Delete(stale.match)
	if err != nil {
		s.table.Close()
		s.table = nil
	}
	return err
}

// staleFlows is one reading of the conntrack table.
type staleFlows struct {
	sweep
	own map[netip.Addr]bool
	// serving has the endpoints of the ports that have had a flow so far.
	serving map[servicePort][]netip.AddrPort
}

type servicePort struct {
	service *model.Service
	index   int
	v6      bool
}

func (s *staleFlows) match(flow conntrack.Flow) bool {
	if flow.Protocol != uint8(model.UDP) {
		return false
	}
	dest, endpoint := flow.Original.Dest, flow.Reply.Source
	frontend := model.Frontend{Addr: dest.Addr(), Protocol: model.UDP, Port: dest.Port()}
	route, found := s.frontends[frontend]
	if !found && s.mayBeNodePort(flow.Original) {
		route, found = s.frontends[frontend.AsNodePort()]
	}
	translated := endpoint != dest
	switch {
	case !found:
		return translated && s.unused != nil && s.unused.Contains(dest.Addr())
	case route == nil:
		return translated
	}
	port := servicePort{route.Service, route.Index, dest.Addr().Is6()}
	if _, known := s.serving[port]; !known {
		s.serving[port] = route.Serving()
	}
	_, serves := slices.BinarySearchFunc(s.serving[port], endpoint, netip.AddrPort.Compare)
	return !serves
}

// mayBeNodePort reports whether the flow is to this node, or from one of its pods to any node.
func (s *staleFlows) mayBeNodePort(flow conntrack.Tuple) bool {
	isSource := func(r netip.Prefix) bool { return r.Contains(flow.Source.Addr()) }
	return s.own[flow.Dest.Addr()] ||
		s.shared.IsNode(flow.Dest.Addr()) && slices.ContainsFunc(s.shared.ownPods, isSource)
}

func ownAddrs() (map[netip.Addr]bool, error) {
	addrs, err := net.InterfaceAddrs()
	own := map[netip.Addr]bool{}
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own[prefix.Addr()] = true
		}
	}
	return own, err
}
