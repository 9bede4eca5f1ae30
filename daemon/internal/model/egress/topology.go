// Package egress works out which address each namespace leaves the cluster with, and which nodes may hold it.
// It touches nothing.
package egress

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Topology is what egress addresses need of the plan. It is not changed once made. The daemon stores it, so that an
// address can still move after a restart with no API server.
type Topology struct {
	Self string `json:"self"`
	Nodes
	// Inside are the destinations other than nodes that pods reach with their own address.
	Inside []netipx.IPRange `json:"inside"`
	// Reserved are the pod and service ranges, in which no egress address may lie.
	Reserved []netipx.IPRange `json:"reserved"`
	Tunnel   Tunnel           `json:"tunnel"`
	// OtherLinks are this node's links with a subnet, other than the uplink.
	OtherLinks []string `json:"otherLinks,omitempty"`
}

// Tunnel is this node's end of owned.EgressTunnel.
type Tunnel struct {
	Source netip.Addr   `json:"source"`
	Port   uint16       `json:"port"`
	MTU    int          `json:"mtu"`
	Addrs  []netip.Addr `json:"addresses"`
}

// Member is a node that runs Podway.
type Member struct {
	Name    string `json:"name"`
	Created int64  `json:"created"`
	// Addr is where it is pinged.
	Addr netip.Addr `json:"address"`
	// Endpoint is where this node sends tunnel packets for it. It is zero if there is no way.
	Endpoint netip.Addr          `json:"endpoint,omitzero"`
	MAC      MAC                 `json:"mac"`
	Ranges   []netip.Prefix      `json:"ranges"`
	Offer    cluster.EgressOffer `json:"offer,omitzero"`
	Excluded bool                `json:"excluded,omitempty"`
	NotReady bool                `json:"notReady,omitempty"`
	Cordoned bool                `json:"cordoned,omitempty"`
}

// Member returns nil for a node that is none.
func (t *Topology) Member(name string) *Member {
	i, found := t.search(name)
	if !found {
		return nil
	}
	return t.Members[i]
}

func (t *Topology) search(name string) (int, bool) {
	return slices.BinarySearchFunc(t.Members, name, func(m *Member, name string) int {
		return cmp.Compare(m.Name, name)
	})
}

// Equal takes a topology that may be nil.
func (t *Topology) Equal(other *Topology) bool {
	if other == nil {
		return false
	}
	gone, fresh := Difference(t.Nodes, other.Nodes)
	a, b := *t, *other
	a.Nodes, b.Nodes = gone, fresh
	return reflect.DeepEqual(a, b)
}

// IsInside reports whether pods reach a destination with their own address.
func (t *Topology) IsInside(a netip.Addr) bool {
	_, isNode := slices.BinarySearchFunc(t.NodeAddrs, a, netip.Addr.Compare)
	return isNode || contains(t.Inside, a)
}

func contains(sorted []netipx.IPRange, a netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(sorted, a, func(r netipx.IPRange, a netip.Addr) int { return r.To().Compare(a) })
	return i < len(sorted) && sorted[i].Contains(a)
}

// Carries reports whether this node has pods of an address's family.
func (t Tunnel) Carries(a netip.Addr) bool { return cluster.OfFamily(t.Addrs, a.Is6()).IsValid() }
