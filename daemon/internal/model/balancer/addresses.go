package balancer

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/services"
)

// Address is one LoadBalancer address, which several Services may share. It is not changed once made.
type Address struct {
	Services []Service `json:"services"`
	// HasEndpoints says that some Service on it has an endpoint that serves.
	HasEndpoints bool `json:"hasEndpoints,omitempty"`
	// Local says that only Nodes, which are in order, have an endpoint of every Local Service on it.
	Local bool     `json:"local,omitempty"`
	Nodes []string `json:"nodes,omitempty"`
	// Changed is when one of its Services or their endpoints last changed. It is zero before the first change.
	Changed time.Time `json:"-"`
}

// Service names a Service that has an address.
type Service struct {
	services.Ref
	UID string
}

// HasEndpointOn reports whether the traffic policy lets a node take the address's traffic.
func (a *Address) HasEndpointOn(node string) bool {
	_, found := slices.BinarySearch(a.Nodes, node)
	return found || !a.Local
}

// Book follows the Services that have an address of Podway's. It is not safe for concurrent use.
type Book struct {
	Ranges Ranges
	// Addresses is replaced, and never changed, by Update.
	Addresses map[netip.Addr]*Address

	addrsOf map[services.Ref][]netip.Addr
	users   map[netip.Addr]map[services.Ref]*services.Service
}

// Update takes changed Services, of which one that is gone is nil. It reads only the endpoints behind the addresses
// of those Services.
func (b *Book) Update(changes map[services.Ref]*services.Service, now time.Time) (changed bool) {
	if b.users == nil {
		b.Addresses, b.addrsOf = map[netip.Addr]*Address{}, map[services.Ref][]netip.Addr{}
		b.users = map[netip.Addr]map[services.Ref]*services.Service{}
		now, changed = time.Time{}, true
	}
	touched := map[netip.Addr]bool{}
	for ref, s := range changes {
		for _, addr := range b.addrsOf[ref] {
			touched[addr] = true
			delete(b.users[addr], ref)
		}
		delete(b.addrsOf, ref)
		for _, addr := range b.addressesOf(s) {
			touched[addr] = true
			b.addrsOf[ref] = append(b.addrsOf[ref], addr)
			if b.users[addr] == nil {
				b.users[addr] = map[services.Ref]*services.Service{}
			}
			b.users[addr][ref] = s
		}
	}
	if len(touched) == 0 {
		return changed
	}
	b.Addresses = maps.Clone(b.Addresses)
	for addr := range touched {
		if len(b.users[addr]) == 0 {
			delete(b.users, addr)
			delete(b.Addresses, addr)
			continue
		}
		b.Addresses[addr] = newAddress(b.users[addr], addr.Is6(), now)
	}
	return true
}

func (b *Book) addressesOf(s *services.Service) (addrs []netip.Addr) {
	if s == nil || s.Type != services.LoadBalancer || !Serves(s.Class) {
		return nil
	}
	for _, ingress := range s.Ingress {
		if b.Ranges.Contains(ingress.Addr) && !ingress.Proxied {
			addrs = append(addrs, ingress.Addr)
		}
	}
	return addrs
}

func newAddress(users map[services.Ref]*services.Service, v6 bool, changed time.Time) *Address {
	a := &Address{Changed: changed}
	for _, ref := range slices.SortedFunc(maps.Keys(users), services.Ref.Compare) {
		s := users[ref]
		nodes := servingNodes(s, v6)
		a.Services = append(a.Services, Service{ref, s.UID})
		a.HasEndpoints = a.HasEndpoints || len(nodes) > 0
		if s.ExternalLocal && !sharesWithClusterElsewhere(s, users) {
			a.Nodes = slices.DeleteFunc(nodes, func(node string) bool { return !a.HasEndpointOn(node) })
			a.Local = true
		}
	}
	return a
}

// sharesWithClusterElsewhere is true for a Service that has just been made Local, and that the controller is about to
// give another address. Until then it must not decide which nodes serve another namespace's Service.
func sharesWithClusterElsewhere(s *services.Service, users map[services.Ref]*services.Service) bool {
	for _, other := range users {
		if other.Namespace != s.Namespace && !other.ExternalLocal {
			return true
		}
	}
	return false
}

// servingNodes returns, in order, the nodes that have a ready endpoint of a family. If there is none, it returns the
// nodes with a terminating endpoint that still serves, since a proxy then uses those. An endpoint outside the cluster
// counts as the node "".
func servingNodes(s *services.Service, v6 bool) []string {
	ready, terminating := map[string]bool{}, map[string]bool{}
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			switch {
			case e.Addr.Is6() != v6:
			case e.Ready:
				ready[e.Node] = true
			case e.Serving && e.Terminating:
				terminating[e.Node] = true
			}
		}
	}
	if len(ready) == 0 {
		return slices.Sorted(maps.Keys(terminating))
	}
	return slices.Sorted(maps.Keys(ready))
}
