package enforce

import (
	"github.com/google/nftables"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// What is logged of refused packets is limited for each pod, so that a flood
// hides no other pod's. At ingress one sender gets only a share of that.
var (
	senderRate = nft.Rate{PerSecond: 10, Burst: 50}
	podRate    = nft.Rate{PerSecond: 50, Burst: 200}
)

// loggedBytes holds the ports, also behind IPv6's extension headers of a usual size.
const loggedBytes = 128

func logChain(d policy.Direction) string { return "log-" + d.String() }

// log adds the chain that logs a refused packet, and returns the rule that calls it.
func (b *builder) log(d policy.Direction) nft.Rule {
	var rules []nft.Rule
	if d == policy.Ingress {
		for _, f := range nft.Families {
			senders := b.set(nft.Set{Name: "log-senders" + f.String(), Dynamic: true}, nftables.TypeIFName,
				f.AddrType())
			rules = append(rules, nft.Join(f.Match(), nft.Fields(podLink[d], f.Source()).Above(senders, senderRate),
				nft.Return(), nft.Comment("one sender must not hide the others")))
		}
	}
	pods := b.set(nft.Set{Name: "log-pods-" + d.String(), Dynamic: true}, nftables.TypeIFName)
	prefix := feature.Refusal{Direction: d, DryRun: b.dryRun}.Prefix()
	rules = append(rules, nft.Join(podLink[d].Below(pods, podRate), nft.Log(owned.DropLogGroup, prefix, loggedBytes),
		nft.Comment("for podwayctl drops")))
	b.chain(logChain(d), nil, rules...)
	return nft.Join(nft.Jump(logChain(d)), nft.Comment("log the denial"))
}
