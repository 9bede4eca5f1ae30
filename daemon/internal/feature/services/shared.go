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

// sharedRules describes the chains and sets that all Services share.
//
// No verdict map leads to a small Service's endpoints, because the kernel checks the whole
// table each time that one gains an element. And a packet can meet one rule before a
// transaction and the next after it, so every lookup of an endpoint has another behind it.
type sharedRules struct {
	model.Surroundings
	// ownPods are this node's pod ranges.
	ownPods []netip.Prefix
	// wireGuardAddrs are the addresses of the WireGuard device, if there is one.
	wireGuardAddrs []netip.Addr
	nodePortCIDRs  []netip.Prefix
	// largest is each pool's largest size, if that is over 1. It only grows.
	largest map[pool]uint32
	// affinity says that some Service has had session affinity. Until then no connection pays for it.
	affinity bool
}

// grown returns shared rules that have all that some routes need.
func (s sharedRules) grown(routes []*model.Route) sharedRules {
	largest := map[pool]uint32{}
	maps.Copy(largest, s.largest)
	for _, r := range routes {
		s.affinity = s.affinity || r.Service.Affinity > 0
		for _, target := range targetsOf(r) {
			if size := sizeOf(len(target.endpoints)); size > max(largest[target.pool], 1) {
				largest[target.pool] = size
			}
		}
	}
	s.largest = largest
	return s
}

func (s sharedRules) sizes(p pool) (sizes []uint32) {
	for size := uint32(2); size <= s.largest[p]; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// sets returns the sets that Services put elements in, empty.
func (s sharedRules) sets() (sets []nft.Set) {
	verdict := types{nftables.TypeVerdict}
	for _, p := range allPools() {
		addr, key := p.AddrType(), p.keyType()
		if !p.nodePort && !p.outside {
			sets = append(sets,
				nft.Set{Name: p.name(clusterIPsSet), Key: types{addr}},
				nft.Set{Name: p.name(otherProxySet), Key: types{addr}},
				nft.Set{Name: p.name(hairpinSet), Key: types{addr, addr}},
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
			nft.Set{Name: p.name(choicesMap), Key: key, Value: verdict},
			nft.Set{Name: p.name(elsewhereSet), Key: key})
		if s.affinity {
			sets = append(sets, nft.Set{Name: p.name(affinityMap), Key: key, Value: verdict})
		}
		for _, size := range s.sizes(p) {
			sets = append(sets, nft.Set{Name: p.sizeSet(size), Key: key})
		}
	}
	return sets
}

// table returns the whole table, with the elements and chains of some Services.
func (s sharedRules) table(share model.Share) nft.Table {
	table := s.render(share, model.Share{})
	var enter []nft.Rule
	var chains []nft.Chain
	for _, family := range nft.Families {
		p, node := place{Family: family}, place{family, true}
		table.Sets = append(table.Sets, p.rangeSet(podsSet, s.Pods), p.rangeSet(ownPodsSet, s.ownPods),
			p.rangeSet(unusedSet, s.ServiceRanges), s.nodeSet(p))
		enter = append(enter, p.rule("a new connection may be for a Service", nft.Goto(p.name("services"))))
		chains = append(chains, p.servicesChain(), p.clusterIPChain(), p.externalChain(), s.nodePortChain(p),
			node.externalChain())
	}
	for _, p := range allPools() {
		chains = append(chains, s.chooseChain(p), p.lastChain())
		for _, size := range s.sizes(p) {
			chains = append(chains, p.drawChain(size))
		}
	}
	if s.affinity {
		chains = append(chains, affinityChains()...)
	}
	table.Chains = slices.Concat([]nft.Chain{
		{Name: "prerouting", Hook: nft.NATHook(nft.Prerouting, owned.PriorityServices), Rules: enter},
		{Name: "output", Hook: nft.NATHook(nft.Output, owned.PriorityServices), Rules: enter},
		s.postroutingChain(),
		{Name: "refuse", Rules: []nft.Rule{
			nft.Join(nft.Reset(), nft.Comment("a reset, since ICMP errors are rate limited")),
			nft.Join(nft.Reject(), nft.Comment("nothing serves this port")),
		}},
	}, chains, table.Chains)
	return table
}

func (s sharedRules) postroutingChain() nft.Chain {
	var rules []nft.Rule
	if s.affinity {
		rules = affinityCalls()
	}
	for _, family := range nft.Families {
		p := place{Family: family}
		rules = append(rules, nft.Join(nft.ConnStatus.HasAny(nft.StatusDNAT), p.Match(),
			nft.Fields(p.Source(), p.Dest()).In(p.name(hairpinSet)), nft.SetMark(owned.MarkMasquerade),
			nft.Comment("a pod reaches itself through a Service")))
	}
	marked := nft.Join(nft.Mark.HasAny(owned.MarkMasquerade), nft.ClearMark(owned.MarkMasquerade))
	// The kernel forgets a masqueraded connection when its link goes, as wireguard-go's does with the daemon.
	for _, addr := range s.wireGuardAddrs {
		rules = append(rules, nft.Join(nft.FamilyOf(addr).Match(), nft.OutName.Is(nft.Name(owned.WireGuard)), marked,
			nft.SNATTo(addr), nft.Comment("as masquerade, but the connection outlives the link")))
	}
	rules = append(rules, nft.Join(marked, nft.Rule{&expr.Masq{FullyRandom: true}},
		nft.Comment("the answer must come back through this node")))
	return nft.Chain{
		Name: "postrouting", Hook: nft.NATHook(nft.Postrouting, owned.PriorityServiceMasquerade), Rules: rules,
	}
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

// nodeSet holds the addresses of all nodes at which NodePorts are open.
func (s sharedRules) nodeSet(p place) nft.Set {
	set := nft.Set{Name: p.name(nodesSet), Key: types{p.AddrType()}}
	for _, addr := range s.Nodes {
		open := len(s.nodePortCIDRs) == 0 ||
			slices.ContainsFunc(s.nodePortCIDRs, func(r netip.Prefix) bool { return r.Contains(addr) })
		if open && nft.FamilyOf(addr) == p.Family {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(addr)})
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

// servicesChain sees the first packet of every connection, so it has one lookup for each kind of frontend.
func (p place) servicesChain() nft.Chain {
	node := place{p.Family, true}
	return nft.Chain{Name: p.name("services"), Rules: []nft.Rule{
		p.rule("a ClusterIP", p.Dest().In(p.name(clusterIPsSet)), nft.Goto(p.name("cluster-ip"))),
		p.rule("a port of a LoadBalancer address or an externalIP", p.field().In(p.name(externalSet)),
			nft.Goto(p.name("external"))),
		p.rule("no Service has this address", p.Dest().In(p.name(unusedSet)), p.Dest().NotIn(p.name(otherProxySet)),
			nft.Drop()),
		p.rule("the number of a NodePort", node.field().In(node.name(externalSet)), nft.Goto(p.name("node-port"))),
	}}
}

func (s sharedRules) nodePortChain(p place) nft.Chain {
	serve := nft.Goto(place{p.Family, true}.name("external"))
	rules := []nft.Rule{
		p.rule("a pod of this node, at any node", p.Source().In(p.name(ownPodsSet)), p.Dest().In(p.name(nodesSet)),
			serve),
		p.rule("no NodePorts on the loopback", p.Dest().Within(loopback[p.Family]), nft.Return()),
	}
	if len(s.nodePortCIDRs) == 0 {
		rules = append(rules, p.rule("an address of this node", nft.ToThisHost(), serve))
	}
	for _, cidr := range s.nodePortCIDRs {
		if nft.FamilyOf(cidr.Addr()) == p.Family {
			rules = append(rules, p.rule("an address of this node within --node-port-cidr", p.Dest().Within(cidr),
				nft.ToThisHost(), serve))
		}
	}
	return nft.Chain{Name: p.name("node-port"), Rules: rules}
}

func (p place) clusterIPChain() nft.Chain {
	return nft.Chain{Name: p.name("cluster-ip"), Rules: []nft.Rule{
		p.rule("only a pod keeps its address", p.Source().NotIn(p.name(podsSet)), nft.SetMark(owned.MarkMasquerade)),
		nft.Join(nft.Goto(p.name("choose")), nft.Comment("on to an endpoint")),
	}}
}

func (p place) externalChain() nft.Chain {
	masquerade, choose := nft.SetMark(owned.MarkMasquerade), nft.Goto(p.name("choose"))
	family := place{Family: p.Family}
	var rules []nft.Rule
	if !p.nodePort {
		rules = append(rules, p.rule("loadBalancerSourceRanges", p.field().Dispatch(p.name(guardsMap))))
	}
	return nft.Chain{Name: p.name("external"), Rules: append(rules,
		p.rule("a pod of this node keeps its address", p.Source().In(family.name(ownPodsSet)), choose),
		p.rule("the policy Cluster", p.field().NotIn(p.name(localSet)), masquerade, choose),
		p.rule("Local: a pod may use any endpoint", p.Source().In(family.name(podsSet)), choose),
		nft.Join(nft.FromThisHost(), masquerade, choose, nft.Comment("Local: the node may use any endpoint")),
		nft.Join(nft.Goto(pool{p, true}.name("choose")), nft.Comment("Local: others use this node's endpoints")),
	)}
}

func (s sharedRules) chooseChain(p pool) nft.Chain {
	rules := []nft.Rule{p.rule("many endpoints, or session affinity", p.field().Dispatch(p.name(choicesMap)))}
	for _, size := range s.sizes(p) {
		rules = append(rules, p.rule(fmt.Sprintf("up to %d endpoints", size), p.field().In(p.sizeSet(size)),
			nft.Goto(p.pickChain(size))))
	}
	rules = append(rules, nft.Join(nft.Goto(p.pickChain(1)), nft.Comment("one endpoint, or none")))
	return nft.Chain{Name: p.name("choose"), Rules: rules}
}

func (p pool) draw(size uint32, comment string) nft.Rule {
	return p.rule(comment, p.field(nft.Random(size)).Map(p.name(endpointsMap)), p.DNAT())
}

// drawChain leads on to that of half the size. The kernel follows at most 16 chains in a row, which
// model.MostPerFrontend keeps this within.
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
		nft.Join(nft.Goto("refuse"), nft.Comment("no endpoint, or a port that the Service lacks")),
	}}
}
