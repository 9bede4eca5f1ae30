package policy

import (
	"net/netip"
	"slices"
)

// Cluster is a snapshot of what policies refer to. Nothing in it may change
// once it is handed over.
type Cluster struct {
	// Pods leaves out those on the host network, which count as their node.
	Pods       []*Pod
	Namespaces map[string]Labels
	Nodes      []Node
	NodePorts  []NodePort
}

// Pod is what policy needs of a pod.
type Pod struct {
	Ref
	// UID is the one that the runtime is given. For a static pod it differs from the API's.
	UID    string
	Node   string
	Labels Labels
	// Addrs is empty until the API has them, and again once the pod has finished.
	Addrs     []netip.Addr
	Ports     []NamedPort
	HostPorts []HostPort
	// Created is in Unix seconds.
	Created     int64
	Terminating bool
}

// NamedPort is a container port that has a name.
type NamedPort struct {
	PortName
	Port uint16
}

// outranks decides between two pods that the API shows with one address. That
// happens when an address is reused before the old pod's object has caught up.
func (p *Pod) outranks(other *Pod) bool {
	switch {
	case p.Terminating != other.Terminating:
		return other.Terminating
	case p.Created != other.Created:
		return p.Created > other.Created
	}
	return p.UID > other.UID
}

// Node is the addresses from which a node's own traffic comes.
type Node struct {
	Name string
	// Addrs are its InternalIPs and its address on the uplink.
	Addrs []netip.Addr
	// External are the other addresses that it reports. Pods reach these with masquerade.
	External []netip.Addr
	// TunnelAddrs are the second address of each of its pod ranges. Toward a
	// tunnelled pod one of them takes the place of Addrs as the source.
	TunnelAddrs []netip.Addr
	// Ranges are its pod ranges.
	Ranges []netip.Prefix
}

func (n Node) reported() []netip.Addr { return slices.Concat(n.Addrs, n.External) }

// standsFor returns the node's addresses of the same family as a tunnel address.
func (n Node) standsFor(tunnelAddr netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(n.Addrs), func(a netip.Addr) bool { return a.Is4() != tunnelAddr.Is4() })
}

// Attachment is a pod interface on this node, as the plugin recorded it.
type Attachment struct {
	// Link is the host end of the veth.
	Link  string
	Addrs []netip.Addr
	// Pod and UID are empty if the runtime did not give them.
	Pod Ref
	UID string
}
