package services

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
)

// renderer collects what some Services put in the table.
type renderer struct {
	elements map[string][]nft.Element
	// clients are the sets that remember who was sent to an endpoint. A port's frontends share them.
	clients map[string]nft.Set
	chains  []nft.Chain
}

// render returns the part of the table that is some Services' own, for nft.Writer.Patch.
func (f frame) render(share model.Share) nft.Table {
	r := &renderer{elements: map[string][]nft.Element{}, clients: map[string]nft.Set{}}
	for _, s := range share.Services {
		set := clusterIPsSet
		if s.OtherProxy {
			set = otherProxySet
		}
		for _, addr := range s.ClusterIPs {
			r.add(set+nft.FamilyOf(addr).String(), nft.Addr(addr))
		}
	}
	for _, addr := range share.Hairpins {
		r.add(hairpinSet+nft.FamilyOf(addr).String(), nft.Concat(nft.Addr(addr), nft.Addr(addr)))
	}
	for _, route := range share.Routes {
		r.addRoute(route)
	}
	slices.SortFunc(r.chains, func(a, b nft.Chain) int { return cmp.Compare(a.Name, b.Name) })
	table := nft.Table{Sets: f.sets(), Chains: r.chains}
	for i := range table.Sets {
		table.Sets[i].Elements = r.elements[table.Sets[i].Name]
	}
	for _, set := range r.clients {
		table.Sets = append(table.Sets, set)
	}
	return table
}

func (r *renderer) add(set, key string) {
	r.elements[set] = append(r.elements[set], nft.Element{Key: key})
}

// addChain has a verdict map call a chain for a key.
func (r *renderer) addChain(verdictMap, key string, chain nft.Chain) {
	jump := nft.Element{Key: key, Verdict: expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name}}
	r.elements[verdictMap] = append(r.elements[verdictMap], jump)
	r.chains = append(r.chains, chain)
}

func (r *renderer) addRoute(route *model.Route) {
	at, k := placeOf(route.Frontend), key(route.Frontend)
	if route.Kind == model.AtClusterIP {
		r.add(at.name(internalSet), k)
	} else {
		r.add(at.name(externalSet), k)
	}
	if route.SplitsClients() {
		r.add(at.name(localSet), k)
	}
	if len(route.Allowed) > 0 {
		r.addChain(at.name(guardsMap), k, sourceChain(route))
	}
	for p, endpoints := range poolsOf(route) {
		name := p.name(endpointsMap)
		for slot, e := range endpoints {
			r.elements[name] = append(r.elements[name], nft.Element{
				Key: k + nft.Number(uint32(slot)), Value: nft.Concat(nft.Addr(e.Addr()), nft.Port(e.Port())),
			})
		}
		if len(endpoints) > 1 {
			r.add(p.sizeSet(sizeOf(len(endpoints))), k)
		}
		if len(endpoints) == 0 && route.Backed {
			r.add(p.name(elsewhereSet), k)
		}
		if len(endpoints) > 0 && route.Service.Affinity > 0 {
			r.addChain(p.name(affinityMap), k, r.affinityChain(route, p, endpoints))
		}
	}
}

// nameFor returns a name that is the same after a restart, and holds no text of a user's.
func nameFor(prefix, identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%s-%x", prefix, sum[:8])
}

func sourceChain(route *model.Route) nft.Chain {
	at, service := placeOf(route.Frontend), route.Service.String()
	chain := nft.Chain{Name: nameFor(at.name("sources"), route.String())}
	for _, allowed := range route.Allowed {
		chain.Rules = append(chain.Rules, at.rule("may use "+service, at.Source().Within(allowed), nft.Return()))
	}
	chain.Rules = append(chain.Rules, nft.Join(nft.Drop(), nft.Comment("not in the source ranges of "+service)))
	return chain
}

// affinityChain returns without an endpoint only if their sets are full. The client then gets any.
func (r *renderer) affinityChain(route *model.Route, p pool, endpoints []netip.AddrPort) nft.Chain {
	s := route.Service
	var known, fresh []nft.Rule
	for i, e := range endpoints {
		set := nameFor("clients", fmt.Sprintln(s.UID, s.Ports[route.Index].Name, e))
		r.clients[set] = nft.Set{Name: set, Key: types{p.AddrType()}, Dynamic: true}
		send := nft.Join(p.Source().Remember(set, s.Affinity), nft.L4Proto.Is(nft.Proto(uint8(route.Protocol))),
			p.DNATTo(nft.Addr(e.Addr()), nft.Port(e.Port())))
		known = append(known, p.rule("a known client of "+s.String(), p.Source().In(set), send))
		fresh = append(fresh, p.rule("a new client of "+s.String(),
			nft.Random(uint32(len(endpoints)-i)).Is(nft.Number(0)), send))
	}
	return nft.Chain{Name: nameFor(p.name("sticky"), route.String()), Rules: append(known, fresh...)}
}
