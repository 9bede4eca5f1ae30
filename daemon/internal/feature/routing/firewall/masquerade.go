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

func (r *renderer) natRules() (rules []nft.Rule) {
	for _, own := range r.Ranges {
		f := nft.FamilyOf(own.Addr())
		rules = append(rules, nft.Join(f.Match(), f.Source().Within(own), nft.Goto("outbound")))
	}
	// Another node's pod that was sent on from here would be answered past this node.
	for _, f := range nft.Families {
		rules = append(rules, r.ifPod(f, f.Source(), nft.ConnStatus.HasAny(nft.StatusDNAT),
			nft.OutName.IsNot(owned.PodLinkPrefix), r.masquerade())...)
	}
	return rules
}

// invalidRules stop a packet that conntrack cannot place, such as one out of
// its window. It is not translated, and would leave with the pod's address.
func (r *renderer) invalidRules() (rules []nft.Rule) {
	for _, own := range r.Ranges {
		if f := nft.FamilyOf(own.Addr()); r.Masquerade.Enabled {
			rules = append(rules, nft.Join(nft.ConnState.HasAny(expr.CtStateBitINVALID), f.Match(),
				f.Source().Within(own), nft.Jump("invalid")))
		}
	}
	return rules
}

func (r *renderer) natChains() []nft.Chain {
	if !r.Masquerade.Enabled {
		return []nft.Chain{{Name: "outbound"}}
	}
	inside := []nft.Rule{nft.Join(toPod, nft.Return())}
	for _, f := range nft.Families {
		inside = append(inside, r.ifPod(f, f.Dest(), nft.Return())...)
		inside = append(inside, nft.Join(f.Match(), f.Dest().In(nodesSet(f)), nft.Return()))
	}
	for _, p := range slices.Concat(r.ClusterCIDRs, r.Masquerade.Except) {
		f := nft.FamilyOf(p.Addr())
		inside = append(inside, nft.Join(f.Match(), f.Dest().Within(p), nft.Return()))
	}
	inside = slices.Clip(append(inside, nft.Join(nft.OutName.Is(nft.Name("lo")), nft.Return())))
	return []nft.Chain{
		{Name: "outbound", Rules: append(inside, r.masquerade())},
		{Name: "invalid", Rules: append(inside, nft.Drop())},
	}
}

// underlayReplies marks the answers to a connection that a peer node opened to
// a NodePort or hostPort here. They go back on the underlay, as they came.
func (r *renderer) underlayReplies() (rules []nft.Rule) {
	for _, f := range nft.Families {
		if len(r.lengths[f]) > 0 {
			rules = append(rules, nft.Join(nft.ConnStatus.HasAny(nft.StatusDNAT), nft.Reply(), fromPod,
				f.Match(), f.Dest().In(nodesSet(f)), nft.SetMark(owned.MarkUnderlay)))
		}
	}
	return rules
}
