package enforce

import (
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// Policy knows a peer by its source address. Other tables keep a pod from forging
// one, on its link or inside a tunnel packet. These rules say so again, since a
// flush of the ruleset lifts those tables, and IPVS goes past their forward hook.

// sourceCheck is for the table's copy alone.
func sourceCheck() nft.Chain {
	return nft.Chain{
		Name: "source-check", Hook: nft.FilterHook(nft.Prerouting, owned.PrioritySourceCheck+owned.PolicyCopyDelay),
		Rules: []nft.Rule{
			nft.Join(fromPod, nft.NoRouteBack(), nft.Drop(), nft.Comment("a pod may send only from its own addresses")),
		},
	}
}

func (b *builder) isTunnelPacket() nft.Rule { return nft.VXLAN(b.tunnelPort, owned.VNI) }

func (b *builder) tunnelGuardAtInput() []nft.Rule {
	if b.dryRun {
		return nil
	}
	return []nft.Rule{
		nft.Join(b.isTunnelPacket(), fromPod, nft.Drop(), nft.Comment("a pod may not send tunnel packets")),
	}
}

// tunnelGuardChain comes before masquerade, which would give a forged packet this node's address.
func (b *builder) tunnelGuardChain() {
	b.chain("leave-tunnel", nft.FilterHook(nft.Postrouting, owned.PriorityPolicyLeaveEgress),
		nft.Join(b.isTunnelPacket(), nft.Goto("tunnel-sender"), nft.Comment("check who sends a tunnel packet")))
	b.chain("tunnel-sender", nil,
		nft.Join(nft.FromThisHost(), nft.Accept(), nft.Comment("this node's own tunnel")),
		nft.Join(nft.Drop(), nft.Comment("only nodes may send tunnel packets")))
}
