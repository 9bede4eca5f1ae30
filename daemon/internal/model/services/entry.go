package services

import (
	"cmp"
	"slices"
)

// entry is one version of a Service in a Proxy.
type entry struct {
	// given is the Service as the API server has it, and service the same without the ignored endpoints.
	given, service *Service
	ignored        []IgnoredEndpoint
	// size is what the Service asks of its namespace's limit. It is 0 if the Service is left out for its own fault.
	size int
	// leftOut is the reason why the Service has no routes, if there is one.
	leftOut string
	routes  []Route
}

// newEntry returns an entry that has no routes yet.
func (p *Proxy) newEntry(s *Service) *entry {
	e := &entry{given: s, service: s}
	if !s.OtherProxy {
		e.service, e.ignored = p.guard.screen(s)
	}
	if e.leftOut = p.unwritable[s.Ref]; e.leftOut == "" {
		e.size, e.leftOut = e.service.entries()
	}
	return e
}

func (p *Proxy) addRoutes(e *entry) {
	if e.leftOut != "" || e.service.OtherProxy {
		return
	}
	e.routes = e.service.routes(p.node, true)
	for i := range e.routes {
		e.routes[i].Refusal = p.guard.refusal(&e.routes[i])
	}
}

func (e *entry) hasExternalAddress() bool { return len(e.given.ExternalIPs)+len(e.given.Ingress) > 0 }

func (e *entry) hasFault() bool {
	return e.leftOut != "" || len(e.ignored) > 0 ||
		slices.ContainsFunc(e.routes, func(r Route) bool { return r.Refusal != "" })
}

// refusalsChanged reports whether the guard now judges one of the entry's addresses differently.
func (p *Proxy) refusalsChanged(e *entry) bool {
	for i := range e.routes {
		if r := &e.routes[i]; p.guard.refusal(r) != r.Refusal {
			return true
		}
	}
	return false
}

// applyNamespaceLimits leaves out Services until each namespace is within its limit, and lets in those that fit
// again. It takes the new entries, in which nil stands for a Service that is gone, and adds to them.
func (p *Proxy) applyNamespaceLimits(next map[Ref]*entry) {
	full := map[string]bool{}
	for ref, e := range next {
		namespace := ref.Namespace
		wasFull := p.sizes[namespace] > MostEntriesInNamespace
		if old := p.entries[ref]; old != nil {
			p.sizes[namespace] -= old.size
		}
		if e != nil {
			p.sizes[namespace] += e.size
		}
		if wasFull || p.sizes[namespace] > MostEntriesInNamespace {
			full[namespace] = true
		}
		if p.sizes[namespace] == 0 {
			delete(p.sizes, namespace)
		}
	}
	for namespace := range full {
		p.admitOldestFirst(namespace, next)
	}
}

func (p *Proxy) admitOldestFirst(namespace string, next map[Ref]*entry) {
	var candidates []*entry
	for ref, e := range p.entries {
		if _, replaced := next[ref]; ref.Namespace == namespace && !replaced {
			candidates = append(candidates, e)
		}
	}
	for ref, e := range next {
		if ref.Namespace == namespace && e != nil {
			candidates = append(candidates, e)
		}
	}
	slices.SortFunc(candidates, func(a, b *entry) int { return compareAge(a.given, b.given) })
	room, noRoom := MostEntriesInNamespace, namespaceFull(namespace)
	for _, e := range candidates {
		leftOut := noRoom
		if e.size <= room {
			room, leftOut = room-e.size, ""
		}
		if e.size > 0 && leftOut != e.leftOut {
			next[e.given.Ref] = &entry{
				given: e.given, service: e.service, ignored: e.ignored, size: e.size, leftOut: leftOut,
			}
		}
	}
}

func compareAge(a, b *Service) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), a.Compare(b.Ref))
}
