package enforce

import (
	"github.com/google/nftables"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// The chains for connections that this node relays. policy.Denial says why.
const (
	arrivedChain    = "from-elsewhere"
	relayedChain    = "relayed"
	knownPodChain   = "relayed-known-pod"
	anyPodChain     = "relayed-any-pod"
	denyRelayChain  = "deny-relayed"
	relayLogLimiter = "log-relayed"
)

// relayChains adds the chains, and returns the rules that call them. Without a Deny there are none.
func (b *builder) relayChains() (atInput, atPostrouting []nft.Rule) {
	if len(b.used.denials) == 0 {
		return nil, nil
	}
	translated := nft.ConnStatus.HasAny(nft.StatusDNAT)
	arrived := []nft.Rule{
		nft.Join(translated, nft.Goto(relayedChain), nft.Comment("this node has translated it")),
		nft.Join(nft.Mark.HasAny(owned.MarkMasquerade), nft.Goto(relayedChain), nft.Comment("IPVS: to be masqueraded")),
	}
	var relayed []nft.Rule
	for _, f := range nft.Families {
		own := b.set(nft.Set{Name: ownAddrsSet(f)}, f.AddrType())
		known := b.set(nft.Set{Name: peersSet(policy.KnownPods(), f)}, f.AddrType())
		pods := b.podRanges(f)
		arrived = append(arrived,
			nft.Join(f.Match(), f.DialledAddr().In(own), nft.Goto(relayedChain),
				nft.Comment("IPVS: it was addressed to this node")),
			nft.Join(f.Match(), f.Dest().In(pods), f.DialledAddr().NotIn(pods), nft.Goto(relayedChain),
				nft.Comment("IPVS: it was not addressed to a pod")))
		relayed = append(relayed,
			nft.Join(f.Match(), f.Source().In(known), nft.Goto(knownPodChain), nft.Comment("from a pod")),
			nft.Join(f.Match(), f.Source().In(pods), nft.Goto(anyPodChain),
				nft.Comment("from a pod that the API does not show")),
			nft.Join(f.Match(), f.Source().In(b.otherNodes(f)), f.DialledAddr().NotIn(own), nft.Goto(anyPodChain),
				nft.Comment("pods reach this address with masquerade, so the node may stand for any of its pods")))
	}
	b.chain(arrivedChain, nil, arrived...)
	b.chain(relayedChain, nil, relayed...)
	b.chain(knownPodChain, nil, b.denials(true)...)
	b.chain(anyPodChain, nil, b.denials(false)...)
	b.denyRelayed()
	comment := nft.Comment("a Deny also holds for other nodes' connections that this node translates")
	return []nft.Rule{nft.Join(notFromPod, translated, nft.Jump(relayedChain), comment)},
		[]nft.Rule{nft.Join(notFromPod, nft.Jump(arrivedChain), comment)}
}

func (b *builder) denials(clientIsKnown bool) (rules []nft.Rule) {
	deny := nft.Goto(denyRelayChain)
	for _, f := range nft.Families {
		rules = append(rules, nft.Join(f.Match(), f.Dest().In(b.otherNodes(f)), deny,
			nft.Comment("the next node may translate it again, and would take it for this node's own")))
	}
	for _, denial := range b.used.denials {
		comment := nft.Comment("deny " + denial.Direction.String() + ": ClusterNetworkPolicy " + denial.Policy)
		for _, to := range b.peerMatches(denial.To, policy.Egress) {
			for _, f := range to.families {
				match := to.match
				if match == nil {
					match = f.Match()
				}
				if clientIsKnown {
					match = nft.Join(match, b.deniedClient(denial, f))
				}
				for _, port := range b.portMatches(denial.To.Ports, []nft.Family{f}) {
					rules = append(rules, nft.Join(match, port, deny, comment))
				}
			}
		}
	}
	return rules
}

// deniedClient leaves a known client of a local pod to that pod's own ingress rules, which are exact.
func (b *builder) deniedClient(denial policy.Denial, f nft.Family) nft.Rule {
	from := f.Source().In(b.set(nft.Set{Name: peersSet(denial.From, f)}, f.AddrType()))
	if denial.Direction == policy.Ingress {
		return nft.Join(from, nft.OutName.IsNot(owned.PodLinkPrefix))
	}
	return from
}

func (b *builder) denyRelayed() {
	var rules []nft.Rule
	if !b.quiet {
		links := b.set(nft.Set{Name: relayLogLimiter, Dynamic: true}, nftables.TypeIFName)
		prefix := feature.Refusal{Direction: policy.Ingress, Relayed: true, DryRun: b.dryRun}.Prefix()
		rules = append(rules, nft.Join(nft.InName.Below(links, podRate),
			nft.Log(owned.DropLogGroup, prefix, loggedBytes), nft.Comment("for podwayctl drops")))
	}
	rules = append(rules, nft.Join(b.refuse(), nft.Comment("denied: a Deny may be meant for this connection")))
	b.chain(denyRelayChain, nil, rules...)
}
