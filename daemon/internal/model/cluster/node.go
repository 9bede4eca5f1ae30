// Package cluster holds the cluster as plain types: what the sources produce
// and the plan consumes. It touches nothing.
package cluster

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
)

// Node is the part of a Kubernetes Node that routing depends on. It is not
// changed once made.
type Node struct {
	Name string
	// Created is in Unix seconds.
	Created int64
	Ranges  []netip.Prefix
	// ExtraRanges are further pod ranges, which take the path of the podCIDR of their family.
	ExtraRanges []ExtraRange
	InternalIPs []netip.Addr
	ExternalIPs []netip.Addr
	// Announced says that the node runs Podway. A node in a cluster file is
	// announced even if it has no Announcement.
	Announced    bool
	Announcement *Announcement
	// Endpoint, if valid, is where the operator wants tunnel packets sent.
	Endpoint netip.Addr
	// Uplinks and MTU, if set, take the place of the node's --iface and --mtu.
	Uplinks   Uplinks
	MTU       int
	Readiness Readiness
	Exclusion Exclusion
	// Cordoned says that it takes no new pods, as during a drain.
	Cordoned bool
	BGP      BGPOverrides
	// FromFile says that the operator wrote all this, and not the node itself.
	FromFile bool
	// Foreign is nil unless the node has the annotations of the network that is being taken over.
	// They stay after Podway has taken the node.
	Foreign *Foreign
	// Inherited is nil unless another network's allocator issued addresses in this cluster.
	Inherited *Inherited
	// Returned is nil unless the node has gone back to that network.
	Returned *Returned
	// Invalid describes what could not be understood, and is ignored.
	Invalid string
}

// Readiness is what the Node's Ready condition says.
type Readiness uint8

// The answers.
const (
	Unreported Readiness = iota
	Ready
	NotReady
)

// The limits of a pod's MTU.
const (
	MinMTU = 576
	MaxMTU = 65535
)

// Equal reports whether two nodes, either of which may be nil, are the same to the plan.
func (n *Node) Equal(other *Node) bool { return reflect.DeepEqual(n, other) }

// CompareAge orders nodes, the oldest first. Names break a tie.
func CompareAge(a, b *Node) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.Name, b.Name))
}

// Underlay returns the address of a family at which the node is reached.
func (n *Node) Underlay(v6 bool) netip.Addr {
	if a := n.Announcement; a != nil && a.Underlay.IsValid() {
		return OfFamily([]netip.Addr{a.Underlay, a.UnderlayV6}, v6)
	}
	return OfFamily(n.InternalIPs, v6)
}

// Addresses returns the InternalIPs and the underlay: the node's addresses
// inside the cluster.
func (n *Node) Addresses() []netip.Addr {
	return distinct(n.InternalIPs, n.Underlay(false), n.Underlay(true))
}

// Senders returns the addresses that the node's tunnel packets may come from.
func (n *Node) Senders() []netip.Addr { return distinct(n.Addresses(), n.Endpoint) }

// AllAddresses returns every address that the node reports.
func (n *Node) AllAddresses() []netip.Addr { return distinct(n.Senders(), n.ExternalIPs...) }

func distinct(addrs []netip.Addr, more ...netip.Addr) []netip.Addr {
	addrs = slices.Clip(addrs)
	for _, a := range more {
		if a.IsValid() && !slices.Contains(addrs, a) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// OfFamily returns the first address of a family, or the zero address.
func OfFamily(addrs []netip.Addr, v6 bool) netip.Addr {
	for _, a := range addrs {
		if a.IsValid() && a.Is6() == v6 {
			return a
		}
	}
	return netip.Addr{}
}

// Services is what is known of the ranges that pods must keep out of.
type Services struct {
	Ranges []ServiceRange
	// ClusterCIDRs are the ranges that pod ranges are cut from, where known.
	ClusterCIDRs []netip.Prefix
	// Partial, if set, says why Ranges may be incomplete.
	Partial string
}

// ServiceRange is a service range, and where it was found.
type ServiceRange struct {
	Prefix netip.Prefix `json:"range"`
	// Origin is for people, as in `ServiceCIDR "kubernetes"`.
	Origin string `json:"origin"`
}
