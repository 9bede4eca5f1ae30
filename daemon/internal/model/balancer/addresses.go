package balancer

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/services"
)

// Address is one LoadBalancer address, which several Services may share.
type Address struct {
	Services []services.Ref
	// HasEndpoints says that some Service on it has a ready endpoint.
	HasEndpoints bool
	// Local says that only Nodes, which are in order, have a ready endpoint of every Local Service on it.
	Local bool
	Nodes []string
}

// CanServe reports whether a node may take the address's traffic.
func (a *Address) CanServe(n *cluster.Node) bool {
	return n != nil && n.Exclusion == cluster.NotExcluded && a.HasEndpointOn(n.Name)
}

// HasEndpointOn is CanServe, but for what excludes the node.
func (a *Address) HasEndpointOn(node string) bool {
	_, found := slices.BinarySearch(a.Nodes, node)
	return found || !a.Local
}

// Book follows the Services that have an address of Podway's. It is not safe for concurrent use.
type Book struct {
	Ranges Ranges
	// Addresses is replaced, and never changed, by Update.
	Addresses map[netip.Addr]*Address

	services map[services.Ref]*services.Service
}

// Update takes changed Services, of which one that is gone is nil. Others than LoadBalancers cost next to nothing.
func (b *Book) Update(changes map[services.Ref]*services.Service) {
	if b.services == nil {
		b.services = map[services.Ref]*services.Service{}
	}
	changed := false
	for ref, s := range changes {
		ours := s != nil && s.Type == services.LoadBalancer && Serves(s.Class)
		changed = changed || ours || b.services[ref] != nil
		if ours {
			b.services[ref] = s
		} else {
			delete(b.services, ref)
		}
	}
	if !changed {
		return
	}
	b.Addresses = map[netip.Addr]*Address{}
	for _, ref := range slices.SortedFunc(maps.Keys(b.services), services.Ref.Compare) {
		for _, ingress := range b.services[ref].Ingress {
			if b.Ranges.Contains(ingress.Addr) && !ingress.Proxied {
				b.add(ingress.Addr, b.services[ref])
			}
		}
	}
}

func (b *Book) add(addr netip.Addr, s *services.Service) {
	if b.Addresses[addr] == nil {
		b.Addresses[addr] = &Address{}
	}
	a, ready := b.Addresses[addr], s.ReadyNodes(addr.Is6())
	a.Services = append(a.Services, s.Ref)
	a.HasEndpoints = a.HasEndpoints || len(ready) > 0
	if s.ExternalLocal {
		a.Nodes = slices.DeleteFunc(ready, func(node string) bool { return !a.HasEndpointOn(node) })
		a.Local = true
	}
}
