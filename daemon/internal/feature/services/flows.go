package services

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"go4.org/netipx"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/conntrack"
)

// sweeper is the part that ends stale UDP flows. A sender that keeps its port would stay on its
// first endpoint for ever.
type sweeper struct {
	runner *reconcile.Runner
	table  *conntrack.Table
	// noted belongs to the proxy's goroutine, until the rules are written.
	noted sweep

	mu  sync.Mutex
	due sweep
}

// sweep is what to look for.
type sweep struct {
	frontends map[model.Frontend]survivors
	// unused, which may be nil, holds addresses that no flow should be translated from, but for frontends.
	unused *netipx.IPSet
}

// survivors are the endpoints whose flows stay.
type survivors struct {
	endpoints []netip.AddrPort
	// untranslated says that the frontend is gone, so that flows to the address itself stay.
	untranslated bool
}

func (s *sweep) set(f model.Frontend, keep survivors) {
	if s.frontends == nil {
		s.frontends = map[model.Frontend]survivors{}
	}
	s.frontends[f] = keep
}

func (s *sweep) merge(newer sweep) {
	for f, keep := range newer.frontends {
		s.set(f, keep)
	}
	if newer.unused != nil {
		s.unused = newer.unused
	}
}

func udpRoutes(share model.Share) map[model.Frontend]survivors {
	routes := map[model.Frontend]survivors{}
	for _, r := range share.Routes {
		if r.Protocol == model.UDP {
			routes[r.Frontend] = survivors{endpoints: r.Serving()}
		}
	}
	return routes
}

// noteEarlier takes the frontends of an earlier daemon, which are gone unless noteChange has them too.
func (s *sweeper) noteEarlier(slots map[model.Frontend]model.Slots) {
	for f := range maps.Keys(slots) {
		if f.Protocol == model.UDP {
			s.noted.set(f, survivors{untranslated: true})
		}
	}
}

func (s *sweeper) noteChange(before, after model.Share) {
	old, now := udpRoutes(before), udpRoutes(after)
	for f := range old {
		if _, stays := now[f]; !stays {
			s.noted.set(f, survivors{untranslated: true})
		}
	}
	for f, keep := range now {
		if was, existed := old[f]; !existed || !slices.Equal(was.endpoints, keep.endpoints) {
			s.noted.set(f, keep)
		}
	}
}

// noteAll is for when the rules were missing, or were another proxy's.
func (s *sweeper) noteAll(all model.Share, serviceRanges []netip.Prefix) {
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

// release has what was noted swept. The rules must be written, or a flow could return to its endpoint.
func (s *sweeper) release() {
	if s.noted.frontends == nil && s.noted.unused == nil {
		return
	}
	s.mu.Lock()
	s.due.merge(s.noted)
	s.mu.Unlock()
	s.noted = sweep{}
	s.runner.Wake()
}

func (s *sweeper) Sync(context.Context, bool) (reconcile.Result, error) {
	s.mu.Lock()
	due := s.due
	s.due = sweep{}
	s.mu.Unlock()
	if due.frontends == nil && due.unused == nil {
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

func (s *sweeper) run(due sweep) error {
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
	err = s.table.Delete(func(flow conntrack.Flow) bool { return due.ends(flow, own) })
	if err != nil {
		s.table.Close()
		s.table = nil
	}
	return err
}

func (s *sweep) ends(flow conntrack.Flow, own map[netip.Addr]bool) bool {
	if flow.Protocol != uint8(model.UDP) {
		return false
	}
	dest, endpoint := flow.Original.Dest, flow.Reply.Source
	frontend := model.Frontend{Addr: dest.Addr(), Protocol: model.UDP, Port: dest.Port()}
	keep, found := s.frontends[frontend]
	if !found && own[dest.Addr()] {
		keep, found = s.frontends[frontend.AsNodePort()]
	}
	switch {
	case !found:
		return endpoint != dest && s.unused != nil && s.unused.Contains(dest.Addr())
	case keep.untranslated:
		return endpoint != dest
	}
	_, serves := slices.BinarySearchFunc(keep.endpoints, endpoint, netip.AddrPort.Compare)
	return !serves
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
