package enforce

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
)

// A new connection of an isolated pod goes, for each direction:
//
//	base chain -> select-<direction> -> the pod's policies, one by one -> deny-<direction>
//
// Rule n of the select chain jumps to the pod's nth policy through the verdict
// map <direction>-<n>. The map after its last policy sends it to deny. So a
// packet never meets a policy that does not select its pod.

// selfSet holds each pod's link twice, to match what leaves by the link that it came by.
const selfSet = "self"

func isolatedSet(d policy.Direction) string           { return "isolated-" + d.String() }
func deniedSet(d policy.Direction) string             { return "denied-" + d.String() }
func slotMap(d policy.Direction, n int) string        { return fmt.Sprint(d, "-", n) }
func selectChain(d policy.Direction) string           { return "select-" + d.String() }
func denyChain(d policy.Direction) string             { return "deny-" + d.String() }
func portsChain(id policy.ID) string                  { return "ports-" + string(id) }
func lateSet(f nft.Family) string                     { return "late-answers" + f.String() }
func tunnelsSet(f nft.Family) string                  { return "tunnels" + f.String() }
func peersSet(id policy.ID, f nft.Family) string      { return "peers" + f.String() + "-" + string(id) }
func namedSet(id policy.ID, f nft.Family) string      { return "named" + f.String() + "-" + string(id) }
func blockSet(id policy.ID, f nft.Family) string      { return "block" + f.String() + "-" + string(id) }
func blockNodesSet(id policy.ID, f nft.Family) string { return "nodes" + f.String() + "-" + string(id) }

// policyChain is unique by the ID. The rest is for people who read the ruleset.
func policyChain(c *policy.Chain) string {
	const longest = 128
	name := fmt.Sprintf("%s-%s-%s", c.Direction, c.ID, strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || strings.ContainsRune("/.-", r) {
			return r
		}
		return '_'
	}, c.Policy.String()))
	return name[:min(len(name), longest)]
}

// podLink is the field that holds the link of the pod whose policies apply.
var podLink = [2]nft.Field{policy.Ingress: nft.OutName, policy.Egress: nft.InName}

type builder struct {
	program *policy.Program
	used    inUse
	// dryRun passes what the rules refuse, and quiet does not log it.
	dryRun, quiet bool
	tunnelPort    uint16

	sets   map[string]nft.Set
	chains []nft.Chain
}

// layout returns the table for a share of a program, with only those elements that never change.
func (b *builder) layout() nft.Table {
	b.sets = map[string]nft.Set{}
	b.baseChains()
	for _, d := range policy.Directions {
		b.selectAndDeny(d, b.used.depth[d])
	}
	portUsers := map[policy.ID][]policy.Ref{}
	for _, chain := range b.used.chains {
		if chain.Tier != policy.Namespaced {
			continue
		}
		var rules []nft.Rule
		for _, step := range chain.Steps {
			rules = append(rules, b.step(chain, step)...)
			if users := portUsers[step.Ports]; step.Ports != "" &&
				(users == nil || users[len(users)-1] != chain.Policy) {
				portUsers[step.Ports] = append(users, chain.Policy)
			}
		}
		b.chain(policyChain(chain), nil, rules...)
	}
	for _, id := range slices.Sorted(maps.Keys(portUsers)) {
		b.ports(id, portUsers[id])
	}
	table := nft.Table{Chains: b.chains}
	for _, name := range slices.Sorted(maps.Keys(b.sets)) {
		table.Sets = append(table.Sets, b.sets[name])
	}
	return table
}

func (b *builder) chain(name string, hook *nft.Hook, rules ...nft.Rule) {
	b.chains = append(b.chains, nft.Chain{Name: name, Hook: hook, Rules: rules})
}

// set declares a set and returns its name.
func (b *builder) set(s nft.Set, key ...nftables.SetDatatype) string {
	s.Key = key
	b.sets[s.Name] = s
	return s.Name
}

// toItself matches a pod that reaches itself through a Service or a hostPort.
func (b *builder) toItself() nft.Rule {
	self := b.set(nft.Set{Name: selfSet}, nftables.TypeIFName, nftables.TypeIFName)
	return nft.Fields(nft.InName, nft.OutName).In(self)
}

// refuse ends a base chain with the verdict on a denied packet.
func (b *builder) refuse() nft.Rule {
	if b.dryRun {
		return nft.Accept()
	}
	return nft.Drop()
}

func (b *builder) selectAndDeny(d policy.Direction, depth int) {
	var rules []nft.Rule
	for n := range depth {
		slot := nft.Set{Name: slotMap(d, n), Value: []nftables.SetDatatype{nftables.TypeVerdict}}
		rules = append(rules, nft.Join(podLink[d].Dispatch(b.set(slot, nftables.TypeIFName)),
			nft.Comment(fmt.Sprint("try policy ", n+1, " of those that select the pod"))))
	}
	rules = append(rules, nft.Join(nft.Goto(denyChain(d)), nft.Comment("no policy allowed it")))
	b.chain(selectChain(d), nil, rules...)

	// The pod's kernel sends listener reports by itself, which are not worth counting.
	chatter := nft.Join(nft.IPv6.Match(), nft.IPv6.Dest().Within(netip.MustParsePrefix("ff02::/16")))
	refuse := b.refuse()
	rules = []nft.Rule{
		nft.Join(b.toItself(), nft.Accept(), nft.Comment("a pod may reach itself")),
		nft.Join(chatter, refuse, nft.Comment("link-local multicast is not counted as denied")),
		nft.Join(podLink[d].In(b.set(nft.Set{Name: deniedSet(d), Counter: true}, nftables.TypeIFName)),
			nft.Comment("count the denial for the pod")),
	}
	if !b.quiet {
		rules = append(rules, b.log(d))
	}
	rules = append(rules, nft.Join(refuse, nft.Comment("denied: the pod's policies do not allow this "+d.String())))
	b.chain(denyChain(d), nil, rules...)
}

func (b *builder) step(chain *policy.Chain, step policy.Step) (rules []nft.Rule) {
	then := nft.Accept()
	if step.Ports != "" {
		then = nft.Jump(portsChain(step.Ports))
	}
	for _, peer := range b.peerMatches(step, chain.Direction) {
		rules = append(rules, nft.Join(peer.match, then, nft.Comment(
			fmt.Sprintf("allow %s %s: NetworkPolicy %s", preposition[chain.Direction], peer.whom, chain.Policy))))
	}
	return rules
}

// ports adds a chain that all policies with the same list of ports share.
func (b *builder) ports(id policy.ID, users []policy.Ref) {
	origin := "NetworkPolicy " + users[0].String()
	if len(users) > 1 {
		origin += " and others"
	}
	var rules []nft.Rule
	for _, r := range b.program.Ports[id].Ranges {
		port := nft.DestPort.Between(nft.Port(r.First), nft.Port(r.Last))
		if r.First == r.Last {
			port = nft.DestPort.Is(nft.Port(r.First))
		}
		rules = append(rules, nft.Join(isProtocol(r.Protocol), port, nft.Accept(),
			nft.Comment("allow a port: "+origin)))
	}
	for _, name := range b.program.Ports[id].Names {
		for _, f := range nft.Families {
			rules = append(rules, nft.Join(b.namedPort(name, f), nft.Accept(),
				nft.Comment("allow the port named "+b.program.Names[name].Name+": "+origin)))
		}
	}
	b.chain(portsChain(id), nil, rules...)
}
