// Package services holds Services and their endpoints as plain types, and works
// out where one node sends each Service's connections. It touches nothing.
package services

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Ref names an object in a namespace.
type Ref struct{ Namespace, Name string }

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Compare orders by namespace, then by name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}

// Type is a Service's spec.type.
type Type string

// The types that have a ClusterIP.
const (
	ClusterIP    Type = "ClusterIP"
	NodePort     Type = "NodePort"
	LoadBalancer Type = "LoadBalancer"
)

// Protocol is a transport protocol, by its number in the IP header.
type Protocol uint8

// The protocols of Services.
const (
	TCP  Protocol = 6
	UDP  Protocol = 17
	SCTP Protocol = 132
)

// Protocols lists them all.
var Protocols = [...]Protocol{TCP, UDP, SCTP}

func (p Protocol) String() string {
	switch p {
	case UDP:
		return "UDP"
	case SCTP:
		return "SCTP"
	}
	return "TCP"
}

// Service is a Service that has a ClusterIP, with its EndpointSlices. It is not changed once made.
type Service struct {
	Ref
	UID string
	// Created is in Unix seconds.
	Created int64
	Type    Type
	// OtherProxy says that a label hands the Service to a proxy other than the cluster's own.
	OtherProxy bool
	// ClusterIPs has one address for each of the Service's families.
	ClusterIPs  []netip.Addr
	Ports       []Port
	ExternalIPs []netip.Addr
	// Class is the loadBalancerClass, and Ingress the addresses in the status of a LoadBalancer.
	Class   string
	Ingress []Ingress
	// SourceRanges, if there are any of an Ingress address's family, are all who may use it.
	SourceRanges []netip.Prefix
	// ExternalLocal and InternalLocal say that the traffic policy of that name is Local.
	ExternalLocal, InternalLocal bool
	HealthCheckPort              uint16
	// Affinity is how long a client keeps its endpoint, or 0.
	Affinity time.Duration
	// Slices are in the order of their names.
	Slices []*Slice
}

// Port is one of a Service's ports.
type Port struct {
	Name     string
	Protocol Protocol
	// NodePort is 0 if there is none.
	Port, NodePort uint16
}

// Ingress is a LoadBalancer address.
type Ingress struct {
	Addr netip.Addr
	// Proxied is ipMode Proxy: packets arrive with another destination, so that nodes leave this one alone.
	Proxied bool
}

// Slice is an EndpointSlice of IP addresses. It is not changed once made.
type Slice struct {
	Name string
	// Ports have the names of the Service's ports, and the endpoints' numbers.
	Ports     []Port
	Endpoints []Endpoint
}

// Endpoint is one member of a Slice.
type Endpoint struct {
	Addr netip.Addr
	// Node is empty for an endpoint outside the cluster.
	Node                        string
	Ready, Serving, Terminating bool
	// Hints is nil if there are none.
	Hints *Hints
}

// Hints name the zones and nodes that should use an endpoint.
type Hints struct{ Zones, Nodes []string }

// ReadyNodes returns, in order, the nodes that have a ready endpoint of a family.
// A ready endpoint outside the cluster counts as the node "".
func (s *Service) ReadyNodes(v6 bool) (nodes []string) {
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			if e.Ready && e.Addr.Is6() == v6 {
				nodes = append(nodes, e.Node)
			}
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Node is what a Service proxy needs to know of its own node.
type Node struct {
	Name, Zone string
	// Addrs are its InternalIPs, and Ranges its pod ranges.
	Addrs  []netip.Addr
	Ranges []netip.Prefix
	// Leaving says that the Node is being deleted, or that the autoscaler is about to delete it.
	Leaving bool
}

// HasPod reports whether an address is in one of the node's pod ranges.
func (n *Node) HasPod(addr netip.Addr) bool {
	return slices.ContainsFunc(n.Ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}
