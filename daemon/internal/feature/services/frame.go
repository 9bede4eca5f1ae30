package services

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// draws is how often a chain draws a slot. Over half of them are filled, so all draws miss less than once in 256.
const draws = 8

// frame is the chains and sets that all Services share.
//
// No verdict map leads to a Service's endpoints, because the kernel checks the whole
// table each time that one gains an element. And a packet can meet one rule before a
// transaction and the next after it, so every lookup of an endpoint has another behind it.
type frame struct {
	model.Surroundings
	nodePortCIDRs []netip.Prefix
	// largest is each pool's largest size, if that is over 1. It only grows.
	largest map[pool]uint32
}

// grown returns a frame that has room for some routes, and whether that is another one.
func (f frame) grown(routes []*model.Route) (_ frame, changed bool) {
	largest := map[pool]uint32{}
	maps.Copy(largest, f.largest)
	for _, r := range routes {
		for p, endpoints := range poolsOf(r) {
			if size := sizeOf(len(endpoints)); size > max(largest[p], 1) {
				largest[p], changed = size, true
			}
		}
	}
	f.largest = largest
	return f, changed
}

func (f frame) sizes(p pool) (sizes []uint32) {
	for size := uint32(2); size <= f.largest[p]; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// sets returns the sets that Services put elements in, empty.
func (f frame) sets() (sets []nft.Set) {
	verdict := types{nftables.TypeVerdict}
	for _, p := range allPools() {
		addr, key := p.AddrType(), p.keyType()
		if !p.nodePort && !p.outside {
			sets = append(sets,
				nft.Set{Name: p.name(clusterIPsSet), Key: types{addr}},
				nft.Set{Name: p.name(otherProxySet), Key: types{addr}},
				nft.Set{Name: p.name(hairpinSet), Key: types{addr, addr}},
				nft.Set{Name: p.name(internalSet), Key: key},
				nft.Set{Name: p.name(guardsMap), Key: key, Value: verdict})
		}
		if !p.outside {
			sets = append(sets, nft.Set{Name: p.name(externalSet), Key: key}, nft.Set{Name: p.name(localSet), Key: key})
		}
		sets = append(sets,
			nft.Set{
				Name: p.name(endpointsMap), Key: append(p.keyType(), nftables.TypeInteger),
				Value: types{addr, nftables.TypeInetService},
			},
			nft.Set{Name: p.name(affinityMap), Key: key, Value: verdict},
			nft.Set{Name: p.name(elsewhereSet), Key: key})
		for _, size := range f.sizes(p) {
			sets = append(sets, nft.Set{Name: p.sizeSet(size), Key: key})
		}
	}
	return sets
}

// table returns the whole table, with the elements and chains of some Services.
func (f frame) table(share model.Share) nft.Table {
	table := f.render(share)
	var enter, leave []nft.Rule
	var chains []nft.Chain
	for _, family := range nft.Families {
		p := place{Family: family}
		table.Sets = append(table.Sets, p.rangeSet(podsSet, f.Pods), p.rangeSet(unusedSet, f.ServiceRanges))
		enter = append(enter, nft.Join(p.Match(), nft.Goto(p.name("services")),
			nft.Comment("a new connection may be for a Service")))
		leave = append(leave, nft.Join(nft.ConnStatus.HasAny(nft.StatusDNAT), p.Match(),
			nft.Fields(p.Source(), p.Dest()).In(p.name(hairpinSet)), nft.SetMark(owned.MarkMasquerade),
			nft.Comment("a pod reaches itself through a Service")))
		chains = append(chains, f.servicesChain(p), p.clusterIPChain(), p.externalChain(),
			place{family, true}.externalChain())
	}
	for _, p := range allPools() {
		chains = append(chains, f.chooseChain(p), p.lastChain())
		for _, size := range f.sizes(p) {
			chains = append(chains, p.drawChain(size))
		}
	}
	leave = append(leave, nft.Join(nft.Mark.HasAny(owned.MarkMasquerade), nft.ClearMark(owned.MarkMasquerade),
		nft.Rule{&expr.Masq{FullyRandom: true}}, nft.Comment("the answer must come back through this node")))
	table.Chains = slices.Concat([]nft.Chain{
		{Name: "prerouting", Hook: nft.NATHook(nft.Prerouting, owned.PriorityServices), Rules: enter},
		{Name: "output", Hook: nft.NATHook(nft.Output, owned.PriorityServices), Rules: enter},
		{Name: "postrouting", Hook: nft.NATHook(nft.Postrouting, owned.PriorityServiceMasquerade), Rules: leave},
		{Name: "refuse", Rules: []nft.Rule{
			nft.Join(nft.Reset(), nft.Comment("a reset, since ICMP errors are rate limited")),
			nft.Join(nft.Reject(), nft.Comment("nothing serves this port")),
		}},
	}, chains, table.Chains)
	return table
}

func (p place) rangeSet(name string, ranges []netip.Prefix) nft.Set {
	set := nft.Set{Name: p.name(name), Key: types{p.AddrType()}, Interval: true}
	for _, r := range ranges {
		if nft.FamilyOf(r.Addr()) == p.Family {
			set.Elements = append(set.Elements, nft.Range(r))
		}
	}
	return set
}

func (p place) rule(comment string, parts ...nft.Rule) nft.Rule {
	return nft.Join(p.Match(), nft.Join(parts...), nft.Comment(comment))
}

var loopback = map[nft.Family]netip.Prefix{
	nft.IPv4: netip.MustParsePrefix("127.0.0.0/8"), nft.IPv6: netip.MustParsePrefix("::1/128"),
}

func (f frame) servicesChain(p place) nft.Chain {
	rules := []nft.Rule{
		p.rule("a port of a ClusterIP", p.field().In(p.name(internalSet)), nft.Goto(p.name("cluster-ip"))),
		p.rule("loadBalancerSourceRanges", p.field().Dispatch(p.name(guardsMap))),
		p.rule("a port of a LoadBalancer address or an externalIP", p.field().In(p.name(externalSet)),
			nft.Goto(p.name("external"))),
		p.rule("a port that the Service lacks", p.Dest().In(p.name(clusterIPsSet)), nft.Goto("refuse")),
		p.rule("no Service has this address", p.Dest().In(p.name(unusedSet)), p.Dest().NotIn(p.name(otherProxySet)),
			nft.Drop()),
		p.rule("no NodePorts on the loopback", p.Dest().Within(loopback[p.Family]), nft.Return()),
	}
	node := place{p.Family, true}
	nodePort := nft.Join(node.field().In(node.name(externalSet)), nft.ToThisHost(), nft.Goto(node.name("external")))
	if len(f.nodePortCIDRs) == 0 {
		rules = append(rules, p.rule("a NodePort", nodePort))
	}
	for _, cidr := range f.nodePortCIDRs {
		if nft.FamilyOf(cidr.Addr()) == p.Family {
			rules = append(rules, p.rule("a NodePort within --node-port-cidr", p.Dest().Within(cidr), nodePort))
		}
	}
	return nft.Chain{Name: p.name("services"), Rules: rules}
}

func (p place) clusterIPChain() nft.Chain {
	return nft.Chain{Name: p.name("cluster-ip"), Rules: []nft.Rule{
		p.rule("only a pod keeps its address", p.Source().NotIn(p.name(podsSet)), nft.SetMark(owned.MarkMasquerade)),
		nft.Join(nft.Goto(p.name("choose")), nft.Comment("on to an endpoint")),
	}}
}

func (p place) externalChain() nft.Chain {
	masquerade, choose := nft.SetMark(owned.MarkMasquerade), nft.Goto(p.name("choose"))
	return nft.Chain{Name: p.name("external"), Rules: []nft.Rule{
		p.rule("the policy Cluster", p.field().NotIn(p.name(localSet)), masquerade, choose),
		p.rule("Local: a pod may use any endpoint", p.Source().In(place{Family: p.Family}.name(podsSet)), choose),
		nft.Join(nft.FromThisHost(), masquerade, choose, nft.Comment("Local: the node may use any endpoint")),
		nft.Join(nft.Goto(pool{p, true}.name("choose")), nft.Comment("Local: others use this node's endpoints")),
	}}
}

func (f frame) chooseChain(p pool) nft.Chain {
	rules := []nft.Rule{p.rule("session affinity", p.field().Dispatch(p.name(affinityMap)))}
	for _, size := range f.sizes(p) {
		rules = append(rules, p.rule(fmt.Sprintf("up to %d endpoints", size), p.field().In(p.sizeSet(size)),
			nft.Goto(p.pickChain(size))))
	}
	rules = append(rules, nft.Join(nft.Goto(p.pickChain(1)), nft.Comment("one endpoint, or none")))
	return nft.Chain{Name: p.name("choose"), Rules: rules}
}

func (p pool) draw(size uint32, comment string) nft.Rule {
	return p.rule(comment, p.field(nft.Random(size)).Map(p.name(endpointsMap)), p.DNAT())
}

func (p pool) drawChain(size uint32) nft.Chain {
	rules := slices.Repeat([]nft.Rule{p.draw(size, "draw a slot, which may be empty")}, draws)
	rules = append(rules, nft.Join(nft.Goto(p.pickChain(size/2)), nft.Comment("the lower half is full")))
	return nft.Chain{Name: p.pickChain(size), Rules: rules}
}

func (p pool) lastChain() nft.Chain {
	return nft.Chain{Name: p.pickChain(1), Rules: []nft.Rule{
		p.draw(1, "the first slot"),
		p.draw(1, "again, in case it was just being replaced"),
		p.rule("Local, with endpoints only on other nodes", p.field().In(p.name(elsewhereSet)), nft.Drop()),
		nft.Join(nft.Goto("refuse"), nft.Comment("no endpoint")),
	}}
}
