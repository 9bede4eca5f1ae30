package services

import (
	"cmp"
	"maps"
)

// Holders has the namespace that each externalIP and port leads to. That namespace keeps it for as long as one of
// its Services asks for it, so that nobody can take it by editing an older Service.
type Holders map[Frontend]string

// Holders returns a copy.
func (p *Proxy) Holders() Holders { return maps.Clone(p.holders) }

// HoldersRevision changes whenever Holders does.
func (p *Proxy) HoldersRevision() uint64 { return p.holdersRevision }

// noteHolder is for a frontend whose claims are complete.
func (p *Proxy) noteHolder(f Frontend) {
	holder := ""
	if claims := p.claims[f]; len(claims) > 0 && claims[0].Kind == AtExternalIP {
		holder = claims[0].Service.Namespace
	}
	if holder == p.holders[f] {
		return
	}
	p.holdersRevision++
	if holder == "" {
		delete(p.holders, f)
	} else {
		p.holders[f] = holder
	}
}

// compareClaims puts what the cluster gave out before what a user wrote, then the holder first, and then the oldest.
func (p *Proxy) compareClaims(a, b *Route) int {
	newcomer := func(r *Route) int {
		if r.Kind == AtExternalIP && r.Service.Namespace == p.holders[r.Frontend] {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(newcomer(a), newcomer(b)), compareAge(a.Service, b.Service))
}
