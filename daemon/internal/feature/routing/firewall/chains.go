package firewall

import (
	"slices"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

var (
	fromPod = nft.InName.Is(owned.PodLinkPrefix)
	toPod   = nft.OutName.Is(owned.PodLinkPrefix)
)

// unless puts a rule before others that ends the chain for the packets which they do not concern.
// Those are most, and then cost one test in place of one for each rule. Nothing may follow the result.
func unless(match nft.Rule, comment string, rules []nft.Rule) []nft.Rule {
	if len(rules) == 0 {
		return nil
	}
	return append([]nft.Rule{nft.Join(match, nft.Return(), nft.Comment(comment))}, rules...)
}

// chains leaves out a base chain with no rules, since each costs every packet.
func (r *renderer) chains() []nft.Chain {
	tunnel, clear := r.tunnelRules(), r.encryptionRules()
	earlyCheck, lateCheck := r.reversePath()
	chains := []nft.Chain{
		{Name: "arrive", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityArrive),
			Rules: slices.Concat(tunnel.untrackIn, clear.arrive, earlyCheck)},
		{Name: "before-routing", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityBeforeRouting),
			Rules: slices.Concat(r.oldMasquerade(), lateCheck, r.uplinkReplies())},
		{Name: "input", Hook: nft.FilterHook(nft.Input, owned.PriorityNodeFilter), Rules: tunnel.input},
		{Name: "forward", Hook: nft.FilterHook(nft.Forward, owned.PriorityNodeFilter),
			Rules: slices.Concat(tunnel.forward, r.invalidRules())},
		{Name: "output", Hook: nft.FilterHook(nft.Output, owned.PriorityUntrackTunnel), Rules: tunnel.untrackOut},
		r.keepSource(),
		{Name: "translate", Hook: nft.NATHook(nft.Postrouting, owned.PriorityMasquerade), Rules: r.natRules()},
		{Name: "leave", Hook: nft.FilterHook(nft.Postrouting, owned.PriorityLeave), Rules: clear.leave},
	}
	chains = slices.DeleteFunc(chains, func(c nft.Chain) bool { return len(c.Rules) == 0 })
	return slices.Concat(chains, r.natChains(), r.reversePathChain(), tunnel.chains, clear.chains)
}
