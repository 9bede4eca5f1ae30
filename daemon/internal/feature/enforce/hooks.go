package enforce

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// The base chains that judge come after destination NAT and before source NAT, so
// they see a Service's real backend and its real client. Each direction has its
// own, since an accept ends only the base chain that it is in.
//
// IPVS takes a packet at input and sends it on past the forward hook. So a
// connection's first packet is judged once more as it leaves. Those chains are of
// type nat, which later packets do not meet.
//
// What the node itself sends is never judged. That is how a pod's own node passes,
// whatever source address it uses and whether or not its packets are tracked.

var (
	fromPod    = nft.InName.Is(owned.PodLinkPrefix)
	notFromPod = nft.InName.IsNot(owned.PodLinkPrefix)

	acceptReplies = nft.Join(nft.ConnState.HasAny(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), nft.Accept(),
		nft.Comment("policies judge only the first packet of a connection"))
	acceptOwnNode = nft.Join(nft.FromNoLink(), nft.Accept(), nft.Comment("the node itself sends this"))
)

func (b *builder) baseChains() {
	ingress, egress := b.tiers(policy.Ingress), b.tiers(policy.Egress)
	relayedAtInput, relayed := b.relayChains()

	const neighbourSolicitation, neighbourAdvertisement = "\x87", "\x88"
	neighbours := nft.Join(nft.IPv6.Match(), nft.L4Proto.Is(nft.Proto(unix.IPPROTO_ICMPV6)),
		nft.Payload(expr.PayloadBaseTransportHeader, 0, 1).Between(neighbourSolicitation, neighbourAdvertisement),
		nft.Accept(), nft.Comment("a pod must find its gateway"))
	b.baseChain("input-egress", nft.FilterHook(nft.Input, owned.PriorityPolicyInput),
		b.tunnelGuardAtInput(), []nft.Rule{acceptReplies, neighbours}, relayedAtInput, egress)

	first := []nft.Rule{acceptOwnNode, acceptReplies}
	b.baseChain("leave-egress", nft.NATHook(nft.Postrouting, owned.PriorityPolicyLeaveEgress), first, relayed, egress)
	b.baseChain("leave-ingress", nft.NATHook(nft.Postrouting, owned.PriorityPolicyLeaveIngress), first, ingress)
	b.hostPortChain()
	if b.dryRun { // it would log each packet twice, and it changes none
		return
	}

	b.baseChain("forward-egress", nft.FilterHook(nft.Forward, owned.PriorityPolicyEgress),
		[]nft.Rule{acceptReplies}, b.dropLateAnswers(), egress)
	b.baseChain("forward-ingress", nft.FilterHook(nft.Forward, owned.PriorityPolicyIngress),
		[]nft.Rule{acceptReplies}, ingress)
	b.tunnelGuardChain()
	b.nodePortChain()
	b.keepSourceChain()
}

func (b *builder) baseChain(name string, hook *nft.Hook, rules ...[]nft.Rule) {
	if b.dryRun {
		hook.Priority += owned.PolicyDryRunDelay
	}
	b.chain(name, hook, slices.Concat(rules...)...)
}

// tiers returns the rules that judge one direction: Admin, then NetworkPolicy, then Baseline.
func (b *builder) tiers(d policy.Direction) []nft.Rule {
	isolated := nft.Join(podLink[d].In(b.set(nft.Set{Name: isolatedSet(d)}, nftables.TypeIFName)),
		nft.Goto(selectChain(d)), nft.Comment("a NetworkPolicy isolates this pod for "+d.String()))
	return slices.Concat(b.tier(policy.Admin, d), []nft.Rule{isolated}, b.tier(policy.Baseline, d))
}

func (b *builder) dropLateAnswers() (rules []nft.Rule) {
	for _, f := range nft.Families {
		late := b.set(nft.Set{Name: lateSet(f)},
			f.AddrType(), f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService)
		rules = append(rules, nft.Join(
			f.Match(), nft.Fields(f.Source(), f.Dest(), nft.L4Proto, nft.SourcePort).In(late), nft.Drop(),
			nft.Comment("an answer to a deleted pod must not open a flow for the next owner of its address")))
	}
	return rules
}
