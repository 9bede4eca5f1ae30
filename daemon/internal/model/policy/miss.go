package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Part is the half of a rule that can miss.
type Part string

// The parts of a rule.
const (
	PeerPart Part = "peer"
	PortPart Part = "port"
)

// Miss says why one part of a rule does not match a flow.
type Miss struct {
	RuleRef
	Part Part   `json:"part"`
	Why  string `json:"why"`
}

// misses has an entry for each peer of the rule if none matches, and likewise for its ports.
func (v *View) misses(ref RuleRef, rule Rule, d Direction, flow Flow) (misses []Miss) {
	if !v.peerMatches(rule, d, flow) {
		addr := flow.peer(d)
		for _, peer := range rule.Peers {
			misses = append(misses, Miss{ref, PeerPart, v.whyNotSelected(peer, addr)})
		}
		for _, block := range rule.Blocks {
			misses = append(misses, Miss{ref, PeerPart, v.whyNotInBlock(block, d, flow)})
		}
	}
	if !v.portMatches(rule, flow) {
		if len(rule.Ports) > 0 {
			misses = append(misses, Miss{ref, PortPart, whyNotInRanges(rule.Ports, flow)})
		}
		for _, name := range rule.NamedPorts {
			misses = append(misses, Miss{ref, PortPart, v.whyNotNamed(name, flow)})
		}
	}
	return misses
}

func (v *View) whyNotSelected(peer Peer, addr netip.Addr) string {
	pod := v.Owner(addr)
	switch {
	case pod == nil:
		return fmt.Sprintf("a selector matches only pods, and %s is none; use an ipBlock", addr)
	case v.selectsNamespace(peer, pod.Namespace):
		return fmt.Sprintf("podSelector %s does not match pod %s, which has %s", peer.Pods.describe(), pod.Ref,
			pod.Labels.describe())
	case peer.Namespace != "":
		return fmt.Sprintf("a podSelector with no namespaceSelector looks only in namespace %s, and the pod is %s",
			peer.Namespace, pod.Ref)
	default:
		return fmt.Sprintf("namespaceSelector %s does not match namespace %s, which has %s",
			peer.Namespaces.describe(), pod.Namespace, v.cluster.Namespaces[pod.Namespace].describe())
	}
}

func (v *View) whyNotInBlock(block Block, d Direction, flow Flow) string {
	addr := v.blockAddrs(d, flow)[0]
	if d == Egress && block.contains(flow.Dialled.Addr()) {
		return fmt.Sprintf("ipBlock %s holds the %s %s, but policy sees the backend %s; select its pods instead",
			block.CIDR, flow.DialledKind, flow.Dialled.Addr(), addr)
	}
	for _, except := range block.Except {
		if except.Contains(addr) {
			return fmt.Sprintf("ipBlock %s excepts %s, which holds %s", block.CIDR, except, addr)
		}
	}
	return fmt.Sprintf("ipBlock %s does not hold %s", block.CIDR, addr)
}

func whyNotInRanges(ranges []PortRange, flow Flow) string {
	var texts []string
	hint := ""
	for _, r := range ranges {
		text := fmt.Sprint(r.Protocol.name(), " ", r.First)
		if r.Last != r.First {
			text += fmt.Sprint("-", r.Last)
		}
		texts = append(texts, text)
		if flow.Dialled.IsValid() && r.contains(flow.Protocol, flow.Dialled.Port()) {
			hint = fmt.Sprintf("; policy sees the backend's port, not the dialled port %d", flow.Dialled.Port())
		}
	}
	return fmt.Sprintf("%s %d is not among %s%s", flow.Protocol.name(), flow.Port, strings.Join(texts, ", "), hint)
}

func (v *View) whyNotNamed(name PortName, flow Flow) string {
	pod := v.Owner(flow.Dst)
	if pod == nil {
		return fmt.Sprintf("the named port %q matches only pods, and %s is none", name.Name, flow.Dst)
	}
	for _, port := range pod.Ports {
		if port.PortName == name {
			return fmt.Sprintf("the named port %q is %s %d on pod %s, not %s %d", name.Name, name.Protocol.name(),
				port.Port, pod.Ref, flow.Protocol.name(), flow.Port)
		}
	}
	return fmt.Sprintf("pod %s has no %s port named %q", pod.Ref, name.Protocol.name(), name.Name)
}

func (p Protocol) name() string { return protocolNames[p] }

var protocolNames = map[Protocol]string{TCP: "TCP", UDP: "UDP", SCTP: "SCTP", 1: "ICMP", 58: "ICMPv6"}

// Describe returns the protocol's name, or else its number.
func (p Protocol) Describe() string { return cmp.Or(p.name(), fmt.Sprint(uint8(p))) }

// HasPorts reports whether a policy can name the protocol's ports.
func (p Protocol) HasPorts() bool { return p == TCP || p == UDP || p == SCTP }

// describe writes a selector as kubectl's --selector takes it.
func (s Selector) describe() string {
	var terms []string
	for _, r := range s {
		switch {
		case r.Operator == Exists:
			terms = append(terms, r.Key)
		case r.Operator == DoesNotExist:
			terms = append(terms, "!"+r.Key)
		case r.Operator == In && len(r.Values) == 1:
			terms = append(terms, r.Key+"="+r.Values[0])
		default:
			operator := strings.ToLower(string(r.Operator))
			terms = append(terms, fmt.Sprintf("%s %s (%s)", r.Key, operator, strings.Join(r.Values, ",")))
		}
	}
	slices.Sort(terms)
	return strings.Join(terms, ",")
}

func (l Labels) describe() string {
	if len(l) == 0 {
		return "no labels"
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return "the labels " + strings.Join(pairs, ",")
}
