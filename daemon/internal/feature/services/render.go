package services

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
)

// renderer collects what some Services put in the table.
type renderer struct {
	// elements are those of the shared sets.
	elements map[string][]nft.Element
	// sets and chains belong to one Service each, and several of its frontends may use them.
	sets   map[string]nft.Set
	chains map[string]nft.Chain
	// unchanged has the lists of the other version of the Services, by ID. Slots that are the same there are left out.
	unchanged map[string][]netip.AddrPort
}

// render returns the part of the table that is some Services' own, for nft.Writer.Patch. It may leave out
// elements that other, which is the same Services before or after a change, has too.
func (s sharedRules) render(share, other model.Share) nft.Table {
	r := &renderer{
		elements: map[string][]nft.Element{}, sets: map[string]nft.Set{}, chains: map[string]nft.Chain{},
		unchanged: other.Slots().Lists,
	}
	for _, service := range share.Services {
		set := clusterIPsSet
		if service.OtherProxy {
			set = otherProxySet
		}
		for _, addr := range service.ClusterIPs {
			r.add(set+nft.FamilyOf(addr).String(), nft.Addr(addr))
		}
	}
	for _, addr := range share.Hairpins {
		r.add(hairpinSet+nft.FamilyOf(addr).String(), nft.Concat(nft.Addr(addr), nft.Addr(addr)))
	}
	for _, route := range share.Routes {
		r.addRoute(route)
	}
	table := nft.Table{Sets: s.sets()}
	for i := range table.Sets {
		table.Sets[i].Elements = r.elements[table.Sets[i].Name]
	}
	table.Sets = append(table.Sets,
		slices.SortedFunc(maps.Values(r.sets), func(a, b nft.Set) int { return cmp.Compare(a.Name, b.Name) })...)
	table.Chains = slices.SortedFunc(maps.Values(r.chains), func(a, b nft.Chain) int {
		return cmp.Compare(a.Name, b.Name)
	})
	return table
}

func (r *renderer) add(set, key string) {
	r.elements[set] = append(r.elements[set], nft.Element{Key: key})
}

// addVerdict has a verdict map lead a key to a chain.
func (r *renderer) addVerdict(verdictMap, key string, kind expr.VerdictKind, chain string) {
	element := nft.Element{Key: key, Verdict: expr.Verdict{Kind: kind, Chain: chain}}
	r.elements[verdictMap] = append(r.elements[verdictMap], element)
}

func (r *renderer) addRoute(route *model.Route) {
	at, k := placeOf(route.Frontend), key(route.Frontend)
	if route.Kind != model.AtClusterIP {
		r.add(at.name(externalSet), k)
	}
	if route.SplitsClients() {
		r.add(at.name(localSet), k)
	}
	if len(route.Allowed) > 0 {
		r.addVerdict(at.name(guardsMap), k, expr.VerdictJump, r.addSourceRanges(route))
	}
	for _, t := range targetsOf(route) {
		name := t.name(endpointsMap)
		for slot, e := range t.endpoints {
			r.elements[name] = append(r.elements[name],
				nft.Element{Key: k + nft.Number(uint32(slot)), Value: encodeEndpoint(e)})
		}
		if len(t.endpoints) > 1 {
			r.add(t.sizeSet(sizeOf(len(t.endpoints))), k)
		}
		if len(t.endpoints) == 0 && route.Backed {
			r.add(t.name(elsewhereSet), k)
		}
		if t.choice == nil {
			continue
		}
		r.addChoice(route, t.choice)
		r.addVerdict(t.name(choicesMap), k, expr.VerdictJump, choiceChain(t.choice))
		if route.Service.Affinity > 0 {
			r.addVerdict(t.name(affinityMap), k, expr.VerdictGoto, rememberChain(t.choice))
		}
	}
}

// encodeEndpoint leaves out a port that is 0.
func encodeEndpoint(e netip.AddrPort) string {
	if e.Port() == 0 {
		return nft.Addr(e.Addr())
	}
	return nft.Concat(nft.Addr(e.Addr()), nft.Port(e.Port()))
}

// addSourceRanges returns the chain that guards all ports of a Service's address.
func (r *renderer) addSourceRanges(route *model.Route) (chain string) {
	at := placeOf(route.Frontend)
	// The name is the same after a restart, and holds no text of a user's.
	sum := sha256.Sum256(fmt.Appendln(nil, route.Service.Ref, route.Addr))
	name := fmt.Sprintf("sources-%x", sum[:12])
	if _, added := r.chains[name]; !added {
		set := at.rangeSet(name, route.Allowed)
		set.Name = name
		r.sets[name] = set
		r.chains[name] = nft.Chain{Name: name, Rules: []nft.Rule{
			at.rule("not in the source ranges of "+route.Service.String(), at.Source().NotIn(name), nft.Drop()),
		}}
	}
	return name
}

// addChoice adds a port's own chain. A packet that gets no endpoint there goes on to the shared chains.
func (r *renderer) addChoice(route *model.Route, choice *model.Choice) {
	chain := nft.Chain{Name: choiceChain(choice)}
	if _, added := r.chains[chain.Name]; added {
		return
	}
	if route.Service.Affinity > 0 {
		chain.Rules = r.addAffinity(route, choice)
	}
	if at, list := placeOf(route.Frontend), choice.List; list.IsWritten() {
		r.addList(at, list)
		translate := at.DNATToPort(choice.TargetPort)
		if list.HasPorts {
			translate = at.DNAT()
		}
		chain.Rules = append(chain.Rules, at.rule("any endpoint of "+route.Service.String(),
			nft.L4Proto.Is(nft.Proto(uint8(route.Protocol))),
			nft.Random(uint32(len(list.Endpoints))).Map(listPrefix+list.ID), translate))
	}
	r.chains[chain.Name] = chain
}

func (r *renderer) addList(at place, list *model.List) {
	set := nft.Set{Name: listPrefix + list.ID, Key: types{nftables.TypeInteger}, Value: types{at.AddrType()}}
	if _, added := r.sets[set.Name]; added {
		return
	}
	if list.HasPorts {
		set.Value = append(set.Value, nftables.TypeInetService)
	}
	other := r.unchanged[list.ID]
	for slot, e := range list.Endpoints {
		if slot >= len(other) || other[slot] != e {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Number(uint32(slot)), Value: encodeEndpoint(e)})
		}
	}
	r.sets[set.Name] = set
}
