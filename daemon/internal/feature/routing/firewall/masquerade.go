package firewall

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

func (r *renderer) masquerade() nft.Rule {
	return nft.Rule{&expr.Masq{FullyRandom: r.Masquerade.RandomPorts}}
}

func onlyIfTranslated(rules []nft.Rule) []nft.Rule {
	return unless(nft.ConnStatus.HasNone(nft.StatusDNAT), "its destination is not translated", rules)
}

func (r *renderer) natRules() (rules []nft.Rule) {
	for _, own := range r.Ranges {
		f := nft.FamilyOf(own.Addr())
		rules = append(rules, nft.Join(f.Match(), f.Source().Within(own), nft.Goto("outbound"),
			nft.Comment("this node's pods may need masquerade")))
	}
	var sentOn []nft.Rule
	for _, f := range nft.Families {
		sentOn = append(sentOn, r.ifPod(f, f.Source(), nft.OutName.IsNot(owned.PodLinkPrefix), r.masquerade(),
			nft.Comment("another node's pod, sent on from here, must be answered through here"))...)
	}
	return append(rules, onlyIfTranslated(sentOn)...)
}

// invalidRules stop a packet that conntrack cannot place, such as one out of
// its window. It is not translated, and would leave with the pod's address.
func (r *renderer) invalidRules() (rules []nft.Rule) {
	for _, own := range r.Ranges {
		if f := nft.FamilyOf(own.Addr()); r.Masquerade.Enabled {
			rules = append(rules, nft.Join(f.Match(), f.Source().Within(own), nft.Jump("invalid"),
				nft.Comment("a packet that conntrack cannot place is not translated")))
		}
	}
	return unless(nft.ConnState.HasNone(expr.CtStateBitINVALID), "conntrack has placed it", rules)
}

func (r *renderer) natChains() []nft.Chain {
	if !r.Masquerade.Enabled {
		return []nft.Chain{{Name: "outbound"}}
	}
	inside := []nft.Rule{nft.Join(toPod, nft.Return(), nft.Comment("to a pod on this node"))}
	for _, f := range nft.Families {
		inside = append(inside, r.ifPod(f, f.Dest(), nft.Return(), nft.Comment("to a Node's pod range"))...)
		inside = append(inside, nft.Join(f.Match(), f.Dest().In(nodesSet(f)), nft.Return(), nft.Comment("to a Node")))
		if r.sets[exceptSet(f)] != nil {
			inside = append(inside, nft.Join(f.Match(), f.Dest().In(exceptSet(f)), nft.Return(),
				nft.Comment("to a --no-masquerade-cidr")))
		}
	}
	for _, p := range r.ClusterCIDRs {
		f := nft.FamilyOf(p.Addr())
		inside = append(inside, nft.Join(f.Match(), f.Dest().Within(p), nft.Return(),
			nft.Comment("to the cluster's pod range")))
	}
	inside = slices.Clip(append(inside,
		nft.Join(nft.OutName.Is(nft.Name("lo")), nft.Return(), nft.Comment("to this node"))))
	return []nft.Chain{
		{Name: "outbound", Rules: slices.Concat(inside, r.outsideRules())},
		{Name: "invalid", Rules: append(inside,
			nft.Join(nft.Drop(), nft.Comment("would leave the cluster with the pod's address")))},
	}
}

// outsideRules give a packet the address that the node itself would use.
func (r *renderer) outsideRules() (rules []nft.Rule) {
	for _, source := range r.Sources {
		f := nft.FamilyOf(source.Addr)
		onLink := nft.Join(f.Match(), nft.OutName.Is(nft.Name(source.Link)))
		for _, subnet := range source.OnLink {
			rules = append(rules, nft.Join(onLink, f.Dest().Within(subnet), r.masquerade(),
				nft.Comment("to a neighbour, with the link's own address")))
		}
		translate := nft.Rule{
			&expr.Immediate{Register: 1, Data: source.Addr.AsSlice()},
			&expr.NAT{
				Type: expr.NATTypeSourceNAT, Family: uint32(f), RegAddrMin: 1, FullyRandom: r.Masquerade.RandomPorts,
			},
		}
		rules = append(rules, nft.Join(onLink, translate,
			nft.Comment("leaves the cluster with the source of the default route")))
	}
	return append(rules, nft.Join(r.masquerade(), nft.Comment("leaves the cluster with the node's address")))
}

// uplinkReplies marks the answers to a connection that a peer node opened to
// a NodePort or hostPort here. They go back on the uplink, as they came.
func (r *renderer) uplinkReplies() (rules []nft.Rule) {
	if !r.Detours {
		return nil
	}
	for _, f := range nft.Families {
		if len(r.lengths[f]) > 0 {
			rules = append(rules, nft.Join(nft.Reply(), fromPod, f.Match(), f.Dest().In(nodesSet(f)),
				nft.SetMark(owned.MarkUnderlay),
				nft.Comment("answer a Node's NodePort or hostPort connection on the uplink")))
		}
	}
	return onlyIfTranslated(rules)
}
