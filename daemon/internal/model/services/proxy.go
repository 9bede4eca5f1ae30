package services

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
)

// Proxy is the routes of all Services on one node. An update costs what it changes, whatever their number.
type Proxy struct {
	node    Node
	guard   guard
	entries map[Ref]*entry
	// external has the Services with an external address, and faulty those that are not served as they are written.
	external, faulty map[Ref]bool
	// sizes has the sum of the entries' sizes in each namespace.
	sizes map[string]int
	// unwritable has the Services that the kernel refuses, with the reason.
	unwritable map[Ref]string
	// claims has all routes that want a frontend, the winner first.
	claims    map[Frontend][]*Route
	contested map[Frontend]bool
	// holdersRevision counts the changes to holders.
	holders         Holders
	holdersRevision uint64
	// hairpins counts the Services of which an address on this node is an endpoint.
	hairpins    map[netip.Addr]int
	healthPorts map[uint16]*Service
}

// Share is what some Services put in the kernel.
type Share struct {
	// Services have the ClusterIPs. Those of another proxy have no routes. Those that are left out are missing.
	Services []*Service
	Routes   []*Route
	// Hairpins are endpoints that could reach themselves.
	Hairpins []netip.Addr
}

// Earlier is what a proxy keeps from the one before it. The zero value is for a new node.
type Earlier struct {
	Slots   Slots
	Holders Holders
}

// NewProxy returns a proxy with all Services.
func NewProxy(node Node, around Surroundings, all map[Ref]*Service, earlier Earlier) *Proxy {
	return newProxy(node, guard{Surroundings: around}, map[Ref]string{}, all, earlier)
}

func newProxy(node Node, g guard, unwritable map[Ref]string, all map[Ref]*Service, earlier Earlier) *Proxy {
	g.nodePorts = map[Frontend]Ref{}
	p := &Proxy{
		node: node, guard: g, unwritable: unwritable, entries: make(map[Ref]*entry, len(all)),
		external: map[Ref]bool{}, faulty: map[Ref]bool{}, sizes: map[string]int{},
		claims: make(map[Frontend][]*Route, len(all)), contested: map[Frontend]bool{},
		hairpins: map[netip.Addr]int{}, healthPorts: map[uint16]*Service{}, holders: earlier.Holders,
	}
	for _, e := range p.nextEntries(all) {
		if e != nil {
			p.add(e, earlier.Slots)
		}
	}
	p.holders = Holders{}
	for f := range p.claims {
		p.noteHolder(f)
	}
	return p
}

// Update takes Services that changed, or are nil for gone. It returns the share that they, and the Services that
// they have an effect on, had and now have.
func (p *Proxy) Update(changes map[Ref]*Service) (before, after Share) {
	affected, addrs := map[Ref]bool{}, map[netip.Addr]bool{}
	var leaving, coming []*entry
	for ref, e := range p.nextEntries(changes) {
		if old := p.entries[ref]; old != nil {
			leaving = append(leaving, old)
		}
		if e != nil {
			coming = append(coming, e)
		}
	}
	for _, e := range slices.Concat(leaving, coming) {
		affected[e.service.Ref] = true
		for _, r := range e.routes {
			for _, rival := range p.claims[r.Frontend] {
				affected[rival.Service.Ref] = true
			}
		}
		for _, addr := range p.localAddrs(e) {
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
	for _, e := range slices.Concat(leaving, coming) {
		for i := range e.routes {
			p.noteHolder(e.routes[i].Frontend)
		}
	}
	return before, p.share(maps.Keys(affected), maps.Keys(addrs))
}

// nextEntries returns the entries that some changes lead to, also for other Services. One that is gone is nil.
func (p *Proxy) nextEntries(changes map[Ref]*Service) map[Ref]*entry {
	next, guardChanged := make(map[Ref]*entry, len(changes)), false
	for ref, s := range changes {
		if p.guard.note(ref, p.Service(ref), s) {
			guardChanged = true
		}
		if s == nil {
			next[ref] = nil
			delete(p.unwritable, ref)
		} else {
			next[ref] = p.newEntry(s)
		}
	}
	if guardChanged {
		for ref := range p.external {
			if _, changed := next[ref]; !changed && p.refusalsChanged(p.entries[ref]) {
				next[ref] = p.newEntry(p.Service(ref))
			}
		}
	}
	p.applyNamespaceLimits(next)
	for _, e := range next {
		if e != nil {
			p.addRoutes(e)
		}
	}
	return next
}

// SetSurroundings returns the Services whose addresses or endpoints are now judged differently. They must be part
// of the next Update.
func (p *Proxy) SetSurroundings(around Surroundings) (affected []*Service) {
	p.guard.Surroundings = around
	for _, e := range p.entries {
		if e.given.OtherProxy {
			continue
		}
		if _, ignored := p.guard.screen(e.given); !slices.Equal(ignored, e.ignored) || p.refusalsChanged(e) {
			affected = append(affected, e.given)
		}
	}
	return affected
}

// SetUnwritable has a Service left out for a reason, or with none let in again. It must be part of the next Update.
func (p *Proxy) SetUnwritable(ref Ref, reason string) {
	if reason == "" {
		delete(p.unwritable, ref)
	} else {
		p.unwritable[ref] = reason
	}
}

// Unwritable returns the Services that SetUnwritable has a reason for.
func (p *Proxy) Unwritable() []Ref { return slices.Collect(maps.Keys(p.unwritable)) }

// Service returns a Service as Update was given it, or nil.
func (p *Proxy) Service(ref Ref) *Service {
	if e := p.entries[ref]; e != nil {
		return e.given
	}
	return nil
}

// All returns the share of all Services.
func (p *Proxy) All() Share { return p.share(maps.Keys(p.entries), maps.Keys(p.hairpins)) }

// On returns a proxy with the same Services, for a node that has changed.
func (p *Proxy) On(node Node) *Proxy {
	all := make(map[Ref]*Service, len(p.entries))
	for ref, e := range p.entries {
		all[ref] = e.given
	}
	next := newProxy(node, p.guard, p.unwritable, all, Earlier{p.All().Slots(), p.holders})
	next.holdersRevision += p.holdersRevision
	return next
}

// Fault is what is not served of one Service, apart from the frontends that it lost to another.
type Fault struct {
	Service *Service
	// LeftOut, if set, is why nothing of the Service is served.
	LeftOut string
	Refused []*Route
	Ignored []IgnoredEndpoint
}

// Faults returns them in no order.
func (p *Proxy) Faults() (faults []Fault) {
	for ref := range p.faulty {
		e := p.entries[ref]
		fault := Fault{Service: e.service, LeftOut: e.leftOut, Ignored: e.ignored}
		for i := range e.routes {
			if r := &e.routes[i]; r.Refusal != "" {
				fault.Refused = append(fault.Refused, r)
			}
		}
		faults = append(faults, fault)
	}
	return faults
}

// LeftOut returns the Services of which nothing is served, each with the reason. It is nil if there are none.
func (p *Proxy) LeftOut() (reasons map[Ref]string) {
	for ref := range p.faulty {
		if reason := p.entries[ref].leftOut; reason != "" {
			if reasons == nil {
				reasons = map[Ref]string{}
			}
			reasons[ref] = reason
		}
	}
	return reasons
}

// RoutesOf returns all routes of a Service, with those that it lost or was refused.
func (p *Proxy) RoutesOf(ref Ref) []Route {
	if e := p.entries[ref]; e != nil {
		return e.routes
	}
	return nil
}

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

func (p *Proxy) share(refs iter.Seq[Ref], addrs iter.Seq[netip.Addr]) (share Share) {
	for ref := range refs {
		e := p.entries[ref]
		if e == nil {
			continue
		}
		if e.leftOut != "" {
			continue
		}
		share.Services = append(share.Services, e.service)
		for i := range e.routes {
			if r := &e.routes[i]; r.Refusal == "" && p.Winner(r.Frontend) == r {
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

// localAddrs returns the addresses of the entry's endpoints that are on this node.
func (p *Proxy) localAddrs(e *entry) (addrs []netip.Addr) {
	if e.leftOut != "" {
		return nil
	}
	for _, slice := range e.service.Slices {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Node == p.node.Name || p.node.HasPod(endpoint.Addr) {
				addrs = append(addrs, endpoint.Addr)
			}
		}
	}
	return addrs
}

func (p *Proxy) add(e *entry, slots Slots) {
	p.entries[e.service.Ref] = e
	if e.hasExternalAddress() {
		p.external[e.service.Ref] = true
	}
	if e.hasFault() {
		p.faulty[e.service.Ref] = true
	}
	if s := e.service; s.HealthCheckPort != 0 && !s.OtherProxy && e.leftOut == "" {
		p.healthPorts[s.HealthCheckPort] = s
	}
	slots.arrange(e.routes)
	for i := range e.routes {
		r := &e.routes[i]
		if r.Refusal != "" {
			continue
		}
		claims := append(p.claims[r.Frontend], r)
		slices.SortStableFunc(claims, p.compareClaims)
		p.setClaims(r.Frontend, claims)
	}
	for _, addr := range p.localAddrs(e) {
		p.hairpins[addr]++
	}
}

func (p *Proxy) remove(e *entry) {
	delete(p.entries, e.service.Ref)
	delete(p.external, e.service.Ref)
	delete(p.faulty, e.service.Ref)
	if p.healthPorts[e.service.HealthCheckPort] == e.service {
		delete(p.healthPorts, e.service.HealthCheckPort)
	}
	for _, r := range e.routes {
		p.setClaims(r.Frontend, slices.DeleteFunc(p.claims[r.Frontend], func(c *Route) bool {
			return c.Service == e.service
		}))
	}
	for _, addr := range p.localAddrs(e) {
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
