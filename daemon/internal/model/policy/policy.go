// Package policy gives NetworkPolicies and ClusterNetworkPolicies their meaning. It compiles
// them into a Program of chains, fills the program's sets from a View of the pods, and
// explains the verdict on one flow. It touches nothing and knows no API type.
package policy

import (
	"net/netip"
	"slices"
)

// Ref names a pod or a policy. A ClusterNetworkPolicy has no namespace.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Direction is that of a connection, as the selected pod sees it.
type Direction uint8

// The two directions.
const (
	Ingress Direction = iota
	Egress
)

// Directions lists both, for loops.
var Directions = [2]Direction{Ingress, Egress}

func (d Direction) String() string { return [2]string{"ingress", "egress"}[d] }

// Policy is one NetworkPolicy or ClusterNetworkPolicy. It must not change once it is handed over.
type Policy struct {
	Ref
	Tier Tier
	// Priority orders the cluster policies of a tier, the lowest first.
	Priority int32
	// DryRun says that the policy is to change no verdict.
	DryRun bool
	// Misspelt is set if the policy is enforced although it seems to ask for a dry run.
	Misspelt *Misspelling
	// Faults say what could not be understood, and so fails closed.
	Faults []string
	// Pods selects pods of the policy's namespace, or for a cluster policy, of those that Namespaces selects.
	Pods, Namespaces Selector
	// Isolates says, by Direction, whether a NetworkPolicy applies.
	Isolates [2]bool
	// Rules are by Direction, in the object's order.
	Rules [2][]Rule
}

// Misspelling is an annotation that was likely meant to ask for a dry run.
type Misspelling struct{ PolicyUID, Key, Value string }

// Rule acts on connections that match one of its peers and one of its ports.
// The zero Rule matches nothing.
type Rule struct {
	Name   string
	Action Action

	AnyPeer bool
	Peers   []Peer
	Blocks  []Block
	// Nodes match nothing until WithNodes has made blocks of them.
	Nodes []Selector
	// Domains match the addresses that DNS has given the pod for them.
	Domains []Domain

	AnyPort    bool
	Ports      []PortRange
	NamedPorts []PortName
}

// Peer selects pods.
type Peer struct {
	// Namespace is the one namespace to look in. If it is empty, Namespaces selects them.
	Namespace  string
	Namespaces Selector
	Pods       Selector
}

// Block is an ipBlock.
type Block struct {
	CIDR   netip.Prefix
	Except []netip.Prefix
}

func (b Block) contains(addr netip.Addr) bool {
	return b.CIDR.Contains(addr) &&
		!slices.ContainsFunc(b.Except, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols whose ports a policy can name.
const (
	TCP  Protocol = 6
	UDP  Protocol = 17
	SCTP Protocol = 132
)

// PortRange is the ports from First to Last, both included.
type PortRange struct {
	Protocol    Protocol
	First, Last uint16
}

func (r PortRange) contains(protocol Protocol, port uint16) bool {
	return r.Protocol == protocol && r.First <= port && port <= r.Last
}

// PortName stands for whatever port the destination pod gives that name.
type PortName struct {
	Protocol Protocol
	Name     string
}
