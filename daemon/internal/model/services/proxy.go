package services

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
)

// Proxy is the routes of all Services on one node. An update costs what it changes, whatever their number.
type Proxy struct {
	node    Node
	entries map[Ref]*entry
	// claims has all routes that want a frontend, the winner first.
	claims    map[Frontend][]*Route
	contested map[Frontend]bool
	// hairpins counts the Services of which an address on this node is an endpoint.
	hairpins    map[netip.Addr]int
	healthPorts map[uint16]*Service
}

type entry struct {
	service *Service
	routes  []Route
}

// Share is what some Services put in the kernel.
type Share struct {
	// Services have the ClusterIPs. Those of another proxy have no routes.
	Services []*Service
	Routes   []*Route
	// Hairpins are endpoints that could reach themselves.
	Hairpins []netip.Addr
}

// Slots is the order in which the kernel has a frontend's endpoints.
type Slots struct{ Endpoints, Outside []netip.AddrPort }

// NewProxy returns a proxy with all Services. Endpoints keep the slots that they are known to have.
func NewProxy(node Node, all map[Ref]*Service, slots map[Frontend]Slots) *Proxy {
	p := &Proxy{
		node: node, entries: make(map[Ref]*entry, len(all)), claims: make(map[Frontend][]*Route, len(all)),
		contested: map[Frontend]bool{}, hairpins: map[netip.Addr]int{}, healthPorts: map[uint16]*Service{},
	}
	for _, s := range all {
		p.add(p.newEntry(s), slots)
	}
	return p
}

// Update takes Services that changed, or are nil for gone. It returns the share that they,
// and their rivals for a frontend, had and now have.
func (p *Proxy) Update(changes map[Ref]*Service) (before, after Share) {
	affected, addrs := map[Ref]bool{}, map[netip.Addr]bool{}
	var leaving, coming []*entry
	for ref, s := range changes {
		if old := p.entries[ref]; old != nil {
			leaving = append(leaving, old)
		}
		if s != nil {
			coming = append(coming, p.newEntry(s))
		}
	}
	for _, e := range slices.Concat(leaving, coming) {
		affected[e.service.Ref] = true
		for _, r := range e.routes {
			for _, rival := range p.claims[r.Frontend] {
				affected[rival.Service.Ref] = true
			}
		}
		for _, addr := range p.localAddrs(e.service) {
			addrs[addr] = true
		}
	}
	before = p.share(maps.Keys(affected), maps.Keys(addrs))
	for _, e := range leaving {
		p.remove(e)
	}
	slots := before.Slots()
	for _, e := range coming {
		p.add(e, slots)
	}
	return before, p.share(maps.Keys(affected), maps.Keys(addrs))
}

// All returns the share of all Services.
func (p *Proxy) All() Share { return p.share(maps.Keys(p.entries), maps.Keys(p.hairpins)) }

// On returns a proxy with the same Services, for a node that has changed.
func (p *Proxy) On(node Node) *Proxy {
	all := make(map[Ref]*Service, len(p.entries))
	for ref, e := range p.entries {
		all[ref] = e.service
	}
	return NewProxy(node, all, p.All().Slots())
}

// RoutesOf returns all routes of a Service that the proxy has, with those that it lost.
func (p *Proxy) RoutesOf(ref Ref) []Route { return p.entries[ref].routes }

// Winner returns the route that a claimed frontend takes.
func (p *Proxy) Winner(f Frontend) *Route { return p.claims[f][0] }

// HealthPorts returns the Service of each healthCheckNodePort. The map is the proxy's own.
func (p *Proxy) HealthPorts() map[uint16]*Service { return p.healthPorts }

// Conflict is a frontend that a Service has lost to another.
type Conflict struct{ Winner, Loser *Route }

// Conflicts returns them in no order.
func (p *Proxy) Conflicts() (conflicts []Conflict) {
	for frontend := range p.contested {
		claims := p.claims[frontend]
		for _, loser := range claims[1:] {
			if loser.Service != claims[0].Service {
				conflicts = append(conflicts, Conflict{claims[0], loser})
			}
		}
	}
	return conflicts
}

// Slots returns the order of each route's endpoints.
func (s Share) Slots() map[Frontend]Slots {
	slots := make(map[Frontend]Slots, len(s.Routes))
	for _, r := range s.Routes {
		slots[r.Frontend] = Slots{r.Endpoints, r.Outside}
	}
	return slots
}

func (p *Proxy) share(refs iter.Seq[Ref], addrs iter.Seq[netip.Addr]) (share Share) {
	for ref := range refs {
		e := p.entries[ref]
		if e == nil {
			continue
		}
		share.Services = append(share.Services, e.service)
		for i := range e.routes {
			if r := &e.routes[i]; p.claims[r.Frontend][0] == r {
				share.Routes = append(share.Routes, r)
			}
		}
	}
	for addr := range addrs {
		if p.hairpins[addr] > 0 {
			share.Hairpins = append(share.Hairpins, addr)
		}
	}
	return share
}

func (p *Proxy) newEntry(s *Service) *entry {
	if s.OtherProxy {
		return &entry{service: s}
	}
	return &entry{s, s.Routes(p.node)}
}

func (p *Proxy) localAddrs(s *Service) (addrs []netip.Addr) {
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			inRange := slices.ContainsFunc(p.node.Ranges, func(r netip.Prefix) bool { return r.Contains(e.Addr) })
			if inRange || e.Node == p.node.Name {
				addrs = append(addrs, e.Addr)
			}
		}
	}
	return addrs
}

func (p *Proxy) add(e *entry, slots map[Frontend]Slots) {
	p.entries[e.service.Ref] = e
	if s := e.service; s.HealthCheckPort != 0 && !s.OtherProxy {
		p.healthPorts[s.HealthCheckPort] = s
	}
	for i := range e.routes {
		r := &e.routes[i]
		r.Endpoints = keepSlots(slots[r.Frontend].Endpoints, r.Endpoints)
		r.Outside = keepSlots(slots[r.Frontend].Outside, r.Outside)
		claims := append(p.claims[r.Frontend], r)
		slices.SortStableFunc(claims, compareClaims)
		p.setClaims(r.Frontend, claims)
	}
	for _, addr := range p.localAddrs(e.service) {
		p.hairpins[addr]++
	}
}

func (p *Proxy) remove(e *entry) {
	delete(p.entries, e.service.Ref)
	if p.healthPorts[e.service.HealthCheckPort] == e.service {
		delete(p.healthPorts, e.service.HealthCheckPort)
	}
	for _, r := range e.routes {
		p.setClaims(r.Frontend, slices.DeleteFunc(p.claims[r.Frontend], func(c *Route) bool {
			return c.Service == e.service
		}))
	}
	for _, addr := range p.localAddrs(e.service) {
		p.hairpins[addr]--
		if p.hairpins[addr] == 0 {
			delete(p.hairpins, addr)
		}
	}
}

func (p *Proxy) setClaims(frontend Frontend, claims []*Route) {
	delete(p.contested, frontend)
	p.claims[frontend] = claims
	if len(claims) == 0 {
		delete(p.claims, frontend)
	} else if len(claims) > 1 {
		p.contested[frontend] = true
	}
}

// compareClaims uses nothing that differs between nodes. What the cluster gave out goes before what a user wrote.
func compareClaims(a, b *Route) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Service.Created, b.Service.Created),
		a.Service.Compare(b.Service.Ref))
}
