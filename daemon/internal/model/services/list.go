package services

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// A small Service's endpoints are written once for each frontend. Past these sizes they are written once, in a List.
const (
	// MostPerFrontend is the most endpoints that are written for one frontend.
	MostPerFrontend = 64
	// mostPerPort is for all frontends of a port. Past it, the port's own chain costs less to write than the copies.
	mostPerPort = 128
)

// List is endpoints that several frontends and ports of a Service share. It is not changed once a Proxy has it.
type List struct {
	// ID is the same after a restart, and holds no text of a user's. It is empty if the list is not written, since
	// the Service is small and has a Choice only for its session affinity.
	ID string
	// Endpoints is never empty. It is in the order of the kernel's slots. The ports are 0 unless HasPorts.
	Endpoints []netip.AddrPort
	HasPorts  bool
}

// IsWritten reports whether the kernel has the list as a map of its own.
func (l *List) IsWritten() bool { return l.ID != "" }

// Choice is how one port of a Service picks an endpoint from a List. Frontends that share it share their affinity.
type Choice struct {
	// ID is the same after a restart and whatever the endpoints are, and holds no text of a user's.
	ID   string
	List *List
	// TargetPort is the port of all endpoints, or 0 if the List has their ports.
	TargetPort uint16
}

// Endpoints returns the endpoints with their ports.
func (c *Choice) Endpoints() []netip.AddrPort { return withPort(c.List.Endpoints, c.TargetPort) }

// TargetPorts returns the endpoints' ports, each once, in order.
func (c *Choice) TargetPorts() []uint16 {
	if !c.List.HasPorts {
		return []uint16{c.TargetPort}
	}
	ports := map[uint16]bool{}
	for _, e := range c.List.Endpoints {
		ports[e.Port()] = true
	}
	return slices.Sorted(maps.Keys(ports))
}

// First returns the endpoints of the first slots, with their ports.
func (c *Choice) First(most int) []netip.AddrPort {
	return withPort(c.List.Endpoints[:min(most, len(c.List.Endpoints))], c.TargetPort)
}

// KeepsAllOf reports whether every endpoint of an earlier version is still in its slot.
func (c *Choice) KeepsAllOf(earlier *Choice) bool {
	old, now := earlier.List.Endpoints, c.List.Endpoints
	if c.TargetPort != earlier.TargetPort || len(now) < len(old) {
		return false
	}
	for slot, endpoint := range old {
		if now[slot] != endpoint {
			return false
		}
	}
	return true
}

// withPort returns endpoints that have another port, or with the port 0 the same ones.
func withPort(endpoints []netip.AddrPort, port uint16) []netip.AddrPort {
	if port == 0 || len(endpoints) == 0 {
		return endpoints
	}
	changed := make([]netip.AddrPort, len(endpoints))
	for i, e := range endpoints {
		changed[i] = netip.AddrPortFrom(e.Addr(), port)
	}
	return changed
}

// needsLists takes the members of all ports in one family, and how many frontends a port has at most.
func needsLists(ports []portMembers, frontendsPerPort int) bool {
	return slices.ContainsFunc(ports, func(m portMembers) bool {
		return m.count > MostPerFrontend || m.count*frontendsPerPort > mostPerPort
	})
}

// id names something that belongs to the Service.
func (s *Service) id(what string) string {
	sum := sha256.Sum256(fmt.Appendln(nil, s.Ref, s.UID, what))
	return fmt.Sprintf("%x", sum[:12])
}
