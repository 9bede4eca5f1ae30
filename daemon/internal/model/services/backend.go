package services

import (
	"cmp"
	"net/netip"
	"slices"
)

// Backend is an endpoint, with the number that it has for one of the Service's ports.
type Backend struct {
	*Endpoint
	Port uint16
}

// AddrPort is where connections are sent.
func (b Backend) AddrPort() netip.AddrPort { return netip.AddrPortFrom(b.Addr, b.Port) }

// draining endpoints are used while none is ready.
func (e *Endpoint) draining() bool { return e.Serving && e.Terminating }

// rank orders the copies of an endpoint that stands in several slices, the most useful first.
func (e *Endpoint) rank() int {
	switch {
	case e.Ready:
		return 0
	case e.draining():
		return 1
	}
	return 2
}

// backends returns a port's endpoints in one family, each once, by address. Their ports are 0 if targetPort is set.
func (m *portMembers) backends(v6 bool) []Backend {
	all := make([]Backend, 0, m.count)
	for i, slice := range m.slices {
		for j := range slice.Endpoints {
			if e := &slice.Endpoints[j]; e.Addr.Is6() == v6 {
				all = append(all, Backend{e, m.numbers[i]})
			}
		}
	}
	slices.SortFunc(all, func(a, b Backend) int {
		if order := a.AddrPort().Compare(b.AddrPort()); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Node, b.Node))
	})
	return slices.CompactFunc(all, func(a, b Backend) bool { return a.AddrPort() == b.AddrPort() })
}

func filter(all []Backend, keep func(*Endpoint) bool) (kept []netip.AddrPort) {
	for _, b := range all {
		if keep(b.Endpoint) {
			kept = append(kept, b.AddrPort())
		}
	}
	return kept
}

// choose returns the endpoints for the policy Cluster.
func choose(all []Backend, node Node) []netip.AddrPort {
	if chosen := hinted(all, node.Name, func(h *Hints) []string { return h.Nodes }); len(chosen) > 0 {
		return chosen
	}
	if chosen := hinted(all, node.Zone, func(h *Hints) []string { return h.Zones }); len(chosen) > 0 {
		return chosen
	}
	return readyOrDraining(all, func(*Endpoint) bool { return true })
}

// chooseLocal returns the endpoints for the policy Local.
func chooseLocal(all []Backend, node Node) []netip.AddrPort {
	return readyOrDraining(all, func(e *Endpoint) bool { return e.Node == node.Name })
}

func readyOrDraining(all []Backend, eligible func(*Endpoint) bool) []netip.AddrPort {
	if ready := filter(all, func(e *Endpoint) bool { return eligible(e) && e.Ready }); len(ready) > 0 {
		return ready
	}
	return filter(all, func(e *Endpoint) bool { return eligible(e) && e.draining() })
}

// hinted returns the ready endpoints that are meant for a place. Hints count only if every ready endpoint has them.
func hinted(all []Backend, place string, places func(*Hints) []string) []netip.AddrPort {
	if slices.ContainsFunc(all, func(b Backend) bool {
		return b.Ready && (b.Hints == nil || len(places(b.Hints)) == 0)
	}) {
		return nil
	}
	return filter(all, func(e *Endpoint) bool { return e.Ready && slices.Contains(places(e.Hints), place) })
}

// Serving returns the endpoints that may keep the flows that they have, whatever the policy and the hints.
func (r *Route) Serving() []netip.AddrPort {
	members := r.Service.members(r.Addr.Is6())[r.Index]
	serving := filter(members.backends(r.Addr.Is6()), func(e *Endpoint) bool { return e.Ready || e.Serving })
	return withPort(serving, members.targetPort)
}

// LocalReady counts the ready endpoints on a node, in the family that has most.
func (s *Service) LocalReady(node string) int {
	byFamily := map[bool]map[netip.Addr]bool{false: {}, true: {}}
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			if e.Ready && e.Node == node {
				byFamily[e.Addr.Is6()][e.Addr] = true
			}
		}
	}
	return max(len(byFamily[false]), len(byFamily[true]))
}
