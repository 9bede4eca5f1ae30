package enforce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
)

// The cluster policies of a tier share one chain for each direction, in their
// order, so that Pass is a return. A base chain calls Admin before it looks for
// NetworkPolicies, and Baseline if none isolates the pod.

func subjectsSet(d policy.Direction) string { return "subjects-" + d.String() }
func selectedSet(c *policy.Chain) string    { return "selected-" + string(c.ID) }
func podRangesSet(f nft.Family) string      { return "pod-ranges" + f.String() }

func portRangesSet(id policy.ID, p policy.Protocol) string {
	return strings.ToLower(p.Describe()) + "-" + string(id)
}

func tierChain(t policy.Tier, d policy.Direction) string {
	return strings.ToLower(string(t)) + "-" + d.String()
}

// tier adds a tier's chain, and returns the rule that calls it. A tier that is not in use has neither.
func (b *builder) tier(t policy.Tier, d policy.Direction) []nft.Rule {
	var rules []nft.Rule
	for _, chain := range b.used.chains {
		if chain.Tier == t && chain.Direction == d {
			for _, step := range chain.Steps {
				rules = append(rules, b.clusterStep(chain, step)...)
			}
		}
	}
	if len(rules) == 0 {
		return nil
	}
	b.chain(tierChain(t, d), nil, rules...)
	return []nft.Rule{nft.Join(podLink[d].In(b.set(nft.Set{Name: subjectsSet(d)}, nftables.TypeIFName)),
		nft.Jump(tierChain(t, d)), nft.Comment(fmt.Sprintf("the ClusterNetworkPolicies of the %s tier", t)))}
}

func (b *builder) clusterStep(chain *policy.Chain, step policy.Step) (rules []nft.Rule) {
	d := chain.Direction
	selected := podLink[d].In(b.set(nft.Set{Name: selectedSet(chain)}, nftables.TypeIFName))
	then := [...]nft.Rule{policy.Accept: nft.Accept(), policy.Deny: nft.Goto(denyChain(d)), policy.Pass: nft.Return()}
	for _, peer := range b.peerMatches(step, d) {
		comment := nft.Comment(fmt.Sprintf("%s %s %s: ClusterNetworkPolicy %s",
			strings.ToLower(step.Action.String()), preposition[d], peer.whom, chain.Policy.Name))
		for _, port := range b.portMatches(step.Ports, peer.families) {
			rules = append(rules, nft.Join(selected, peer.match, port, then[step.Action], comment))
		}
	}
	return rules
}

// portProtocols are the protocols that have ports.
var portProtocols = []policy.Protocol{policy.TCP, policy.UDP, policy.SCTP}

// portMatches returns parts of rules, one of which matches if the ports do.
func (b *builder) portMatches(id policy.ID, families []nft.Family) (matches []nft.Rule) {
	if id == "" {
		return []nft.Rule{nil}
	}
	ports := b.program.Ports[id]
	for _, protocol := range portProtocols {
		set := nft.Set{Name: portRangesSet(id, protocol), Interval: true, Elements: merged(ports.Ranges, protocol)}
		if len(set.Elements) > 0 {
			matches = append(matches, nft.Join(isProtocol(protocol),
				nft.DestPort.In(b.set(set, nftables.TypeInetService))))
		}
	}
	for _, name := range ports.Names {
		for _, f := range families {
			matches = append(matches, b.namedPort(name, f))
		}
	}
	return matches
}

// merged returns a protocol's ranges as elements that neither overlap nor touch.
func merged(ranges []policy.PortRange, protocol policy.Protocol) (elements []nft.Element) {
	byFirst := func(a, b policy.PortRange) int { return cmp.Compare(a.First, b.First) }
	var last uint16
	for _, r := range slices.SortedFunc(slices.Values(ranges), byFirst) {
		if r.Protocol != protocol {
			continue
		}
		if len(elements) == 0 || int(r.First) > int(last)+1 {
			elements = append(elements, nft.Element{Key: nft.Port(r.First)})
		}
		last = max(last, r.Last)
		elements[len(elements)-1].KeyEnd = nft.Port(last)
	}
	return elements
}
