package enforce

import (
	"github.com/google/nftables"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
)

var preposition = [2]string{policy.Ingress: "from", policy.Egress: "to"}

// peerField is the address that a direction's rules look at.
func peerField(d policy.Direction, f nft.Family) nft.Field {
	return [2]nft.Field{policy.Ingress: f.Source(), policy.Egress: f.Dest()}[d]
}

// peerMatch is the part of a rule that matches some of a step's peers.
type peerMatch struct {
	match    nft.Rule
	families []nft.Family
	// whom is for the rule's comment.
	whom string
}

// peerMatches returns parts of rules, one of which matches if the step's peer does.
func (b *builder) peerMatches(step policy.Step, d policy.Direction) (matches []peerMatch) {
	if step.Peers == "" && step.Block == "" && step.Domain == "" {
		return []peerMatch{{nil, nft.Families[:], "anywhere"}}
	}
	for _, f := range nft.Families {
		peer := peerField(d, f)
		addrs := func(name string) string { return b.set(nft.Set{Name: name}, f.AddrType()) }
		add := func(whom string, parts ...nft.Rule) {
			matches = append(matches, peerMatch{nft.Join(f.Match(), nft.Join(parts...)), []nft.Family{f}, whom})
		}
		block := rangeSet(blockSet(step.Block, f), b.program.Blocks[step.Block], f)
		switch {
		case step.Domain != "":
			opened := b.set(nft.Set{Name: domainSet(step.Domain, f)}, nftables.TypeIFName, f.AddrType())
			add(string(step.Domain), nft.Fields(podLink[d], peer).In(opened))
		case step.UnknownPods:
			add("pods that the API does not show", peer.In(b.podRanges(f)), peer.NotIn(addrs(peersSet(step.Peers, f))))
		case step.Peers != "":
			add("selected pods", peer.In(addrs(peersSet(step.Peers, f))))
		case len(block.Elements) == 0:
		case d == policy.Egress:
			add("an ipBlock", peer.In(b.set(block, f.AddrType())))
		default:
			add("an ipBlock", peer.In(b.set(block, f.AddrType())), peer.NotIn(addrs(tunnelsSet(f))))
			add("a tunnelled Node in an ipBlock", peer.In(addrs(blockNodesSet(step.Block, f))))
		}
	}
	return matches
}

// podRanges declares the set of the addresses that pods can have.
func (b *builder) podRanges(f nft.Family) string {
	return b.set(rangeSet(podRangesSet(f), b.used.podRanges, f), f.AddrType())
}

func rangeSet(name string, ranges []netipx.IPRange, f nft.Family) nft.Set {
	set := nft.Set{Name: name, Interval: true}
	for _, r := range ranges {
		if nft.FamilyOf(r.From()) == f {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(r.From()), KeyEnd: nft.Addr(r.To())})
		}
	}
	return set
}

func isProtocol(p policy.Protocol) nft.Rule { return nft.L4Proto.Is(nft.Proto(uint8(p))) }

func (b *builder) namedPort(name policy.ID, f nft.Family) nft.Rule {
	set := b.set(nft.Set{Name: namedSet(name, f)}, f.AddrType(), nftables.TypeInetService)
	return nft.Join(f.Match(), isProtocol(b.program.Names[name].Protocol), nft.Fields(f.Dest(), nft.DestPort).In(set))
}
