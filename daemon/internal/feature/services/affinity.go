package services

import (
	"fmt"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// Session affinity is a map from a client's address to its endpoint's, for each port of a Service and each number
// that the port has on the endpoints. A rule can store only what the packet holds, so the map is filled after the
// translation, when the packet's destination is the endpoint.

// mostClients is how many clients one map remembers. Further ones get any endpoint.
const mostClients = 1 << 18

func clientsMap(family nft.Family, choiceID string, targetPort uint16) nft.Set {
	return nft.Set{
		Name: fmt.Sprintf("clients-%s-%d", choiceID, targetPort), Key: types{family.AddrType()},
		Value: types{family.AddrType()}, Dynamic: true, Capacity: mostClients,
	}
}

// addAffinity adds a choice's maps and the chain that fills them. It returns the rules for known clients.
func (r *renderer) addAffinity(route *model.Route, choice *model.Choice) (known []nft.Rule) {
	at, service := placeOf(route.Frontend), route.Service
	protocol := nft.L4Proto.Is(nft.Proto(uint8(route.Protocol)))
	remember := nft.Chain{Name: rememberChain(choice)}
	for _, port := range choice.TargetPorts() {
		clients := clientsMap(at.Family, choice.ID, port)
		r.sets[clients.Name] = clients
		remember.Rules = append(remember.Rules, at.rule("a client of "+service.String(),
			nft.DestPort.Is(nft.Port(port)), at.Source().RememberWith(clients.Name, at.Dest(), service.Affinity)))
		known = append(known, at.rule("a known client of "+service.String(),
			protocol, at.Source().Map(clients.Name), at.DNATToPort(port)))
	}
	r.chains[remember.Name] = remember
	return known
}

// affinityCalls are the rules for the hooks that follow a translation. They must come before the masquerade.
func affinityCalls() (rules []nft.Rule) {
	for _, family := range nft.Families {
		p := place{Family: family}
		rules = append(rules, nft.Join(nft.ConnStatus.HasAny(nft.StatusDNAT), p.Match(), nft.Jump(p.name("remember")),
			nft.Comment("session affinity")))
	}
	return rules
}

// affinityChains lead a translated connection to the chain that remembers its client, if its Service has one.
func affinityChains() []nft.Chain {
	chains := []nft.Chain{
		{Name: "input", Hook: nft.NATHook(nft.Input, owned.PriorityServiceMasquerade), Rules: affinityCalls()},
	}
	for _, family := range nft.Families {
		p, node := place{Family: family}, place{family, true}
		fromOutside := nft.Join(nft.Mark.HasNone(owned.MarkMasquerade), p.Source().NotIn(p.name(podsSet)))
		address := nft.Fields(p.DialledAddr(), nft.L4Proto, nft.DialledPort)
		port := nft.Fields(nft.L4Proto, nft.DialledPort)
		notClusterIP := p.DialledAddr().NotIn(p.name(clusterIPsSet))
		var rules []nft.Rule
		for _, protocol := range model.Protocols {
			is := nft.L4Proto.Is(nft.Proto(uint8(protocol))) // without which nft cannot load its own listing
			rules = append(rules,
				p.rule("a Local address, from outside", is, fromOutside,
					address.Dispatch(pool{p, true}.name(affinityMap))),
				p.rule("an address", is, address.Dispatch(p.name(affinityMap))),
				p.rule("an address without affinity", is, address.In(p.name(externalSet)), nft.Return()),
				p.rule("a Local NodePort, from outside", is, notClusterIP, fromOutside,
					port.Dispatch(pool{node, true}.name(affinityMap))),
				p.rule("a NodePort", is, notClusterIP, port.Dispatch(node.name(affinityMap))))
		}
		chains = append(chains, nft.Chain{Name: p.name("remember"), Rules: rules})
	}
	return chains
}
