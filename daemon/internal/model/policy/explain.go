package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Flow is a new connection, after any Service has chosen its backend.
type Flow struct {
	Src, Dst netip.Addr
	Protocol Protocol
	// Port is the destination port, where the protocol has one.
	Port uint16
	// Dialled is what the source connected to, if that was translated, and DialledKind says what
	// it is, such as "ClusterIP". They change no verdict, and only explain a Miss.
	Dialled     netip.AddrPort
	DialledKind string
}

// peer is the end that a direction's rules look at.
func (f Flow) peer(d Direction) netip.Addr { return [2]netip.Addr{Ingress: f.Src, Egress: f.Dst}[d] }

// subject is the end whose policies apply in a direction.
func (f Flow) subject(d Direction) netip.Addr { return [2]netip.Addr{Ingress: f.Dst, Egress: f.Src}[d] }

// Reason says why one end of a flow passes it or not.
type Reason string

// Only NoRule and Denied deny.
const (
	NotAPod     Reason = "NotAPod"     // this end is a node or outside the cluster
	NotIsolated Reason = "NotIsolated" // no policy selects the pod in this direction
	OwnNode     Reason = "OwnNode"     // the source is the pod's own node
	Itself      Reason = "Itself"      // the pod talks to itself
	ByRule      Reason = "ByRule"      // a rule allows it
	NoRule      Reason = "NoRule"      // policies select the pod, and no rule of theirs allows it
	Accepted    Reason = "Accepted"    // a cluster policy's rule accepts it
	Denied      Reason = "Denied"      // a cluster policy's rule denies it
)

// RuleRef names a rule: Index counts from 0 in spec.ingress or spec.egress.
type RuleRef struct {
	Policy Ref `json:"policy"`
	Index  int `json:"index"`
}

// Decision is the judgement of one end of a flow.
type Decision struct {
	Direction Direction `json:"-"`
	Reason    Reason    `json:"reason"`
	// Selecting are the policies that isolate the pod, and Allowing all rules
	// of theirs that match. Both are sorted by name.
	Selecting []Ref     `json:"selecting,omitempty"`
	Allowing  []RuleRef `json:"allowing,omitempty"`
	// Misses say, for a denial, which part of each rule did not match.
	Misses []Miss `json:"misses,omitempty"`
	// Rule is the one that has Accepted or Denied, and Passed are those that left the flow to the next tier.
	Rule   *ClusterRule  `json:"rule,omitempty"`
	Passed []ClusterRule `json:"passed,omitempty"`
}

// Allowed reports whether this end passes the flow.
func (d Decision) Allowed() bool { return d.Reason != NoRule && d.Reason != Denied }

func (d Decision) String() string {
	var names []string
	switch d.Reason {
	case NotAPod:
		return "allowed: not a pod, so no policy applies"
	case Accepted:
		return "allowed by " + d.Rule.Describe(d.Direction)
	case Denied:
		return "denied by " + d.Rule.Describe(d.Direction)
	case NotIsolated:
		return fmt.Sprintf("allowed: no %s policy selects the pod", d.Direction)
	case OwnNode:
		return "allowed: traffic from a pod's own node always passes"
	case Itself:
		return "allowed: a pod always reaches itself"
	case ByRule:
		for _, r := range d.Allowing {
			names = append(names, fmt.Sprintf("%s spec.%s[%d]", r.Policy, d.Direction, r.Index))
		}
		return "allowed by " + strings.Join(names, ", ")
	default:
		for _, policy := range d.Selecting {
			names = append(names, policy.String())
		}
		return fmt.Sprintf("denied: no %s rule matches in %s", d.Direction, strings.Join(names, ", "))
	}
}

// Verdict is the source's and the destination's decision.
type Verdict struct {
	Egress  Decision `json:"egress"`
	Ingress Decision `json:"ingress"`
}

// Allowed reports whether both ends pass the flow.
func (v Verdict) Allowed() bool { return v.Egress.Allowed() && v.Ingress.Allowed() }

// Explain says which policies and rules allow or deny a flow. It counts those in a dry run too: see Enforced.
func Explain(policies []*Policy, v *View, flow Flow) Verdict {
	policies = sorted(policies)
	return Verdict{
		Egress:  v.decide(policies, Egress, v.Owner(flow.Src), flow),
		Ingress: v.decide(policies, Ingress, v.Owner(flow.Dst), flow),
	}
}

func (v *View) decide(policies []*Policy, d Direction, pod *Pod, flow Flow) Decision {
	if pod == nil {
		return Decision{Direction: d, Reason: NotAPod}
	}
	decision := Decision{Direction: d, Reason: NotIsolated}
	for _, tier := range []Tier{Admin, Namespaced, Baseline} {
		if decision.Reason != NotIsolated {
			break
		}
		if tier == Namespaced {
			v.decideInNamespace(&decision, policies, pod, flow)
			continue
		}
		switch rule, action := v.firstMatch(policies, tier, d, pod, flow); {
		case action == Accept:
			decision.Reason, decision.Rule = Accepted, rule
		case action == Deny:
			decision.Reason, decision.Rule = Denied, rule
		case rule != nil:
			decision.Passed = append(decision.Passed, *rule)
		}
	}
	switch {
	case decision.Allowed():
	case flow.Src == flow.Dst:
		decision.Reason, decision.Rule, decision.Misses = Itself, nil, nil
	case d == Ingress && v.isNode(pod.Node, flow.Src):
		decision.Reason, decision.Rule, decision.Misses = OwnNode, nil, nil
	}
	return decision
}

func (v *View) decideInNamespace(decision *Decision, policies []*Policy, pod *Pod, flow Flow) {
	d := decision.Direction
	var misses []Miss
	for _, policy := range policies {
		if !policy.Isolates[d] || policy.Namespace != pod.Namespace || !policy.Pods.Matches(pod.Labels) {
			continue
		}
		decision.Selecting = append(decision.Selecting, policy.Ref)
		for i, rule := range policy.Rules[d] {
			if v.peerMatches(rule, d, flow) && v.portMatches(rule, flow) {
				decision.Allowing = append(decision.Allowing, RuleRef{policy.Ref, i})
			} else {
				misses = append(misses, v.misses(RuleRef{policy.Ref, i}, rule, d, flow)...)
			}
		}
	}
	switch {
	case len(decision.Selecting) == 0:
		decision.Reason = NotIsolated
	case len(decision.Allowing) > 0:
		decision.Reason = ByRule
	default:
		decision.Reason, decision.Misses = NoRule, misses
	}
}

func (v *View) isNode(name string, addr netip.Addr) bool {
	return slices.ContainsFunc(v.cluster.Nodes, func(n Node) bool {
		return n.Name == name && (slices.Contains(n.Addrs, addr) || slices.Contains(n.TunnelAddrs, addr))
	})
}

func (v *View) peerMatches(rule Rule, d Direction, flow Flow) bool {
	if rule.AnyPeer {
		return true
	}
	if pod := v.Owner(flow.peer(d)); pod != nil &&
		slices.ContainsFunc(rule.Peers, func(p Peer) bool { return v.selects(p, pod) }) {
		return true
	}
	addrs := v.blockAddrs(d, flow)
	return slices.ContainsFunc(rule.Blocks, func(b Block) bool { return slices.ContainsFunc(addrs, b.contains) })
}

// blockAddrs returns the addresses by which an ipBlock knows the flow's peer.
func (v *View) blockAddrs(d Direction, flow Flow) []netip.Addr {
	if nodeAddrs, ok := v.aliases[flow.peer(d)]; ok && d == Ingress {
		return nodeAddrs
	}
	return []netip.Addr{flow.peer(d)}
}

func (v *View) portMatches(rule Rule, flow Flow) bool {
	inRange := func(r PortRange) bool { return r.contains(flow.Protocol, flow.Port) }
	named := func(name PortName) bool {
		pod := v.Owner(flow.Dst)
		return pod != nil && name.Protocol == flow.Protocol && slices.Contains(pod.Ports, NamedPort{name, flow.Port})
	}
	return rule.AnyPort || slices.ContainsFunc(rule.Ports, inRange) || slices.ContainsFunc(rule.NamedPorts, named)
}

// Has reports whether the cluster has a namespace, or with a name, such a pod. An empty namespace stands for any.
func (v *View) Has(namespace, name string) bool {
	if name == "" {
		_, exists := v.cluster.Namespaces[namespace]
		return exists || namespace == ""
	}
	return slices.ContainsFunc(v.cluster.Pods, func(pod *Pod) bool {
		return pod.Name == name && (namespace == "" || pod.Namespace == namespace)
	})
}
