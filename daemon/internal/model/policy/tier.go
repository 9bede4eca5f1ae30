package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Tier is where a policy stands in the order Admin, Namespaced, Baseline.
type Tier string

// A ClusterNetworkPolicy is Admin or Baseline, and a NetworkPolicy is Namespaced.
const (
	Admin      Tier = "Admin"
	Namespaced Tier = ""
	Baseline   Tier = "Baseline"
)

// Action is what a rule does to the connections that it matches.
type Action uint8

// A NetworkPolicy's rules all Accept. Pass skips the rest of the tier.
const (
	Accept Action = iota
	Deny
	Pass
)

func (a Action) String() string { return [...]string{"Accept", "Deny", "Pass"}[a] }

// An unknown pod is an address in a pod range whose pod, or whose pod's namespace,
// the API has not shown. It may be any pod, so it gets the worst that a pod could.

// KnownNamespaces selects every namespace that has arrived: no label has an empty
// key, and one that has not arrived meets no requirement. A cluster policy's peer
// has it in place of an empty selector, which would match some unknown pods.
var KnownNamespaces = Selector{{Operator: DoesNotExist}}

var knownPods = Peer{Namespaces: KnownNamespaces}

// deniesUnknownPods reports whether a rule of a tier drops an unknown pod. A Pass need
// not, where the unknown pod cannot meet an Accept instead: only egress rules
// accept by address, and after Baseline everything is accepted anyway.
func (r Rule) deniesUnknownPods(tier Tier, d Direction) bool {
	return len(r.Peers) > 0 && (r.Action == Deny || r.Action == Pass && tier == Admin && d == Egress)
}

// forUnknownPods returns the rule with the ports that it may mean on an unknown pod, whose port names are unknown.
func (r Rule) forUnknownPods(d Direction) Rule {
	r.AnyPort = r.AnyPort || d == Egress && len(r.NamedPorts) > 0
	return r
}

// IsStranger reports whether an address may be that of a pod whose labels are unknown.
func (v *View) IsStranger(addr netip.Addr) bool {
	if pod := v.Owner(addr); pod != nil && v.selects(knownPods, pod) {
		return false
	}
	return inRanges(v.podRanges(), addr)
}

// podRangesOf leaves out each range's first two addresses, which are its node's.
func podRangesOf(nodes []Node) []netipx.IPRange {
	var all netipx.IPSetBuilder
	for _, n := range nodes {
		for _, r := range n.Ranges {
			all.AddRange(netipx.IPRangeFrom(r.Addr().Next().Next(), netipx.PrefixLastIP(r)))
		}
	}
	set, _ := all.IPSet() // a range with no room for a pod is left out
	return set.Ranges()
}

// byPrecedence orders the cluster policies of one tier. The API leaves a tie open, and names break it.
func byPrecedence(a, b *Policy) int {
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Name, b.Name))
}

func (p *Program) addClusterPolicy(policy *Policy) {
	for _, d := range Directions {
		chain := &Chain{
			ID: newID(fmt.Sprint(d, " ", policy.Tier, " ", policy.Name)), Policy: policy.Ref, Direction: d,
			Tier: policy.Tier, Priority: policy.Priority, pods: policy.Pods, namespaces: policy.Namespaces,
		}
		for _, rule := range policy.Rules[d] {
			for _, step := range p.steps(rule, d) {
				step.Action = rule.Action
				chain.Steps = append(chain.Steps, step)
			}
			if rule.deniesUnknownPods(policy.Tier, d) {
				chain.Steps = append(chain.Steps, p.unknownPodStep(rule.forUnknownPods(d), d))
			}
			p.addDenials(policy, d, rule)
			p.denies[d] = p.denies[d] || rule.Action == Deny
		}
		if len(chain.Steps) > 0 {
			p.Chains = append(p.Chains, chain)
			p.cluster[d] = append(p.cluster[d], chain)
		}
	}
}

func (p *Program) unknownPodStep(rule Rule, d Direction) Step {
	step := Step{Peers: p.addPeer(knownPods), UnknownPods: true, Action: Deny}
	if !rule.AnyPort {
		step.Ports = p.addPorts(rule, d)
	}
	return step
}

// clusterChainsOf returns the cluster policies' chains that select a pod, which the view must know.
func (p *Program) clusterChainsOf(v *View, pod *Pod, d Direction) (chains []*Chain) {
	for _, chain := range p.cluster[d] {
		if v.selects(Peer{Namespaces: chain.namespaces, Pods: chain.pods}, pod) {
			chains = append(chains, chain)
		}
	}
	return chains
}

// LabelledNode is what a rule's Nodes select.
type LabelledNode struct {
	Labels Labels
	Addrs  []netip.Addr
}

// SelectsNodes reports whether the policy needs WithNodes.
func (p *Policy) SelectsNodes() bool {
	return slices.ContainsFunc(p.Rules[Egress], func(r Rule) bool { return len(r.Nodes) > 0 })
}

// WithNodes returns the policies with a block for each address of the nodes that a rule selects.
func WithNodes(policies []*Policy, nodes []LabelledNode) []*Policy {
	policies = slices.Clone(policies)
	for i, original := range policies {
		if !original.SelectsNodes() {
			continue
		}
		resolved := *original
		resolved.Rules[Egress] = nil
		for _, rule := range original.Rules[Egress] {
			rule.Blocks = slices.Concat(rule.Blocks, blocksOf(rule.Nodes, nodes))
			resolved.Rules[Egress] = append(resolved.Rules[Egress], rule)
		}
		policies[i] = &resolved
	}
	return policies
}

func blocksOf(selectors []Selector, nodes []LabelledNode) (blocks []Block) {
	for _, node := range nodes {
		if slices.ContainsFunc(selectors, func(s Selector) bool { return s.Matches(node.Labels) }) {
			for _, addr := range node.Addrs {
				blocks = append(blocks, Block{CIDR: netip.PrefixFrom(addr, addr.BitLen())})
			}
		}
	}
	return blocks
}

// ClusterRule names a rule of a ClusterNetworkPolicy. Index counts from 0 in spec.ingress or spec.egress.
type ClusterRule struct {
	Policy string `json:"policy"`
	Tier   Tier   `json:"tier"`
	Index  int    `json:"index"`
	Name   string `json:"name,omitempty"`
	// Stranger says that the rule denies since the peer's labels are unknown.
	Stranger bool `json:"unknownPeer,omitempty"`
}

// Describe names the rule for people.
func (r ClusterRule) Describe(d Direction) string {
	text := fmt.Sprintf("%s ClusterNetworkPolicy %s spec.%s[%d]", r.Tier, r.Policy, d, r.Index)
	if r.Name != "" {
		text += fmt.Sprintf(" %q", r.Name)
	}
	if r.Stranger {
		text += ", as the API does not show the peer"
	}
	return text
}

// firstMatch returns the rule that decides in a tier. With none it returns nil and Pass.
func (v *View) firstMatch(policies []*Policy, tier Tier, d Direction, pod *Pod, flow Flow) (*ClusterRule, Action) {
	for _, policy := range policies {
		if policy.Tier != tier || !v.selects(Peer{Namespaces: policy.Namespaces, Pods: policy.Pods}, pod) {
			continue
		}
		for i, rule := range policy.Rules[d] {
			ref := ClusterRule{Policy: policy.Name, Tier: tier, Index: i, Name: rule.Name}
			if v.peerMatches(rule, d, flow) && v.portMatches(rule, flow) {
				return new(ref), rule.Action
			}
			if rule.deniesUnknownPods(tier, d) && v.IsStranger(flow.peer(d)) &&
				v.portMatches(rule.forUnknownPods(d), flow) {
				ref.Stranger = true
				return new(ref), Deny
			}
		}
	}
	return nil, Pass
}
