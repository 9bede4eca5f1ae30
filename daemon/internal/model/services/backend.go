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
	return slices.Index([]bool{e.Ready, e.draining(), true}, true)
}

// Backends returns the endpoints of one of the Service's ports in one family, each once, by address.
func (s *Service) Backends(index int, v6 bool) (all []Backend) {
	wanted := s.Ports[index]
	for _, slice := range s.Slices {
		for _, port := range slice.Ports {
			if port.Name != wanted.Name || port.Protocol != wanted.Protocol {
				continue
			}
			for i := range slice.Endpoints {
				if e := &slice.Endpoints[i]; e.Addr.Is6() == v6 {
					all = append(all, Backend{e, port.Port})
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Backend) int {
		return cmp.Or(a.AddrPort().Compare(b.AddrPort()), cmp.Compare(a.rank(), b.rank()))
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
	return filter(r.Service.Backends(r.Index, r.Addr.Is6()), func(e *Endpoint) bool { return e.Ready || e.Serving })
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

// keepSlots orders endpoints so that as many as possible stay in the slot that they had.
func keepSlots(before, wanted []netip.AddrPort) []netip.AddrPort {
	if len(before) == 0 || len(wanted) == 0 {
		return wanted
	}
	unplaced := make(map[netip.AddrPort]bool, len(wanted))
	for _, e := range wanted {
		unplaced[e] = true
	}
	slots := make([]netip.AddrPort, len(wanted))
	for i, e := range before[:min(len(before), len(slots))] {
		if unplaced[e] {
			slots[i] = e
			delete(unplaced, e)
		}
	}
	free := 0
	for _, e := range wanted {
		if unplaced[e] {
			free += slices.Index(slots[free:], netip.AddrPort{})
			slots[free] = e
		}
	}
	return slots
}
