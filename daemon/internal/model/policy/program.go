package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// ID names a part of a program. It follows from the part's meaning alone, so
// policies that say the same thing share one set, and names survive a restart.
type ID string

// newID must resist collisions, since tenants choose what goes into it.
func newID(meaning string) ID {
	sum := sha256.Sum256([]byte(meaning))
	return ID(hex.EncodeToString(sum[:12]))
}

// Program is the part of the rules that follows from the policies alone. Pods,
// namespaces and nodes only ever change its Elements.
type Program struct {
	// Chains holds one chain for each policy and each direction that it applies to.
	Chains []*Chain
	// Denials are for the connections that the node relays.
	Denials []Denial

	// Peers are sets of pod addresses.
	Peers map[ID]Peer
	// Blocks are fixed address ranges, sorted and disjoint.
	Blocks map[ID][]netipx.IPRange
	// Ports are what a step checks once its peer has matched.
	Ports map[ID]Ports
	// Names are sets of the pod addresses and ports that a name stands for.
	Names map[ID]Name

	byNamespace map[string][]*Chain
	// cluster has the cluster policies' chains, and denies says whether one has a Deny. Both are by Direction.
	cluster [2][]*Chain
	denies  [2]bool
	// policies are sorted, by namespace.
	policies map[string][]*Policy
}

// Chain acts on a connection as the first step that matches says.
type Chain struct {
	ID        ID
	Policy    Ref
	Direction Direction
	Tier      Tier
	Priority  int32
	Steps     []Step

	pods, namespaces Selector
}

// Step acts on a connection whose peer and port both match. The peer is the
// source for Ingress and the destination for Egress.
type Step struct {
	// At most one of Peers and Block is set. With neither, any peer matches.
	// For Ingress, a source in Elements.Tunnels is looked up in
	// Elements.BlockTunnels instead of in the block itself.
	Peers, Block ID
	// Domain, in their place, matches the pod's Elements.Openings.
	Domain Domain
	// Ports is empty if any protocol and port match.
	Ports ID
	// UnknownPods turns Peers round: the step matches what is in Elements.PodRanges and not in Peers.
	UnknownPods bool
	Action      Action
}

// Ports matches a destination port that is in one of its ranges or names.
type Ports struct {
	Ranges []PortRange
	Names  []ID
}

// Name is a named port. For Ingress only this node's pods need resolving.
type Name struct {
	PortName
	Direction Direction
}

// Compile turns policies, in any order, into a program.
func Compile(policies []*Policy) *Program {
	p := &Program{
		Peers: map[ID]Peer{}, Blocks: map[ID][]netipx.IPRange{}, Ports: map[ID]Ports{}, Names: map[ID]Name{},
		byNamespace: map[string][]*Chain{}, policies: map[string][]*Policy{},
	}
	for _, policy := range sorted(policies) {
		p.policies[policy.Namespace] = append(p.policies[policy.Namespace], policy)
		if policy.Tier != Namespaced {
			p.addClusterPolicy(policy)
			continue
		}
		for _, d := range Directions {
			if !policy.Isolates[d] {
				continue
			}
			chain := &Chain{
				ID: newID(fmt.Sprint(d, " ", policy.Ref)), Policy: policy.Ref, Direction: d, pods: policy.Pods,
			}
			for _, rule := range policy.Rules[d] {
				chain.Steps = append(chain.Steps, p.steps(rule, d)...)
			}
			p.Chains = append(p.Chains, chain)
			p.byNamespace[policy.Namespace] = append(p.byNamespace[policy.Namespace], chain)
		}
	}
	return p
}

// Covers reports whether a policy might deny something to a pod of a namespace.
func (p *Program) Covers(namespace string) bool {
	return len(p.byNamespace[namespace]) > 0 || p.denies[Ingress] || p.denies[Egress]
}

func sorted(policies []*Policy) []*Policy {
	return slices.SortedFunc(slices.Values(policies), func(a, b *Policy) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), byPrecedence(a, b))
	})
}

func (p *Program) steps(rule Rule, d Direction) (steps []Step) {
	var ports ID
	if !rule.AnyPort {
		ports = p.addPorts(rule, d)
	}
	if rule.AnyPeer {
		return []Step{{Ports: ports}}
	}
	for _, peer := range rule.Peers {
		steps = append(steps, Step{Peers: p.addPeer(peer), Ports: ports})
	}
	for _, domain := range rule.Domains {
		steps = append(steps, Step{Domain: domain, Ports: ports})
	}
	if ranges := union(rule.Blocks); len(ranges) > 0 {
		id := newID(fmt.Sprint(ranges))
		p.Blocks[id] = ranges
		steps = append(steps, Step{Block: id, Ports: ports})
	}
	return steps
}

func (p Peer) id() ID {
	return newID(fmt.Sprintf("%q (%s) (%s)", p.Namespace, p.Namespaces.canonical(), p.Pods.canonical()))
}

func (p *Program) addPeer(peer Peer) ID {
	id := peer.id()
	p.Peers[id] = peer
	return id
}

func (p *Program) addPorts(rule Rule, d Direction) ID {
	ports := Ports{Ranges: rule.Ports}
	for _, name := range rule.NamedPorts {
		id := newID(fmt.Sprintf("%s %d %q", d, name.Protocol, name.Name))
		p.Names[id] = Name{name, d}
		ports.Names = append(ports.Names, id)
	}
	id := newID(fmt.Sprint(ports))
	p.Ports[id] = ports
	return id
}

// union merges blocks. One block's exception does not cut into another block.
func union(blocks []Block) (ranges []netipx.IPRange) {
	var all netipx.IPSetBuilder
	for _, block := range blocks {
		var one netipx.IPSetBuilder
		one.AddPrefix(block.CIDR)
		for _, except := range block.Except {
			one.RemovePrefix(except)
		}
		if set, err := one.IPSet(); err == nil {
			all.AddSet(set)
		}
	}
	set, _ := all.IPSet() // only valid sets went in
	return set.Ranges()
}

func inRanges(ranges []netipx.IPRange, addr netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(ranges, addr, func(r netipx.IPRange, a netip.Addr) int { return r.To().Compare(a) })
	return i < len(ranges) && ranges[i].Contains(addr)
}
