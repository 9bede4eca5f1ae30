// Package egress works out which address each namespace leaves the cluster with, and which nodes may hold it.
// It touches nothing.
package egress

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

// Topology is what egress addresses need of the plan. It is not changed once made. The daemon stores it, so that an
// address can still move after a restart with no API server.
type Topology struct {
	Self string `json:"self"`
	// Members are in the order of their names, and include this node.
	Members []Member `json:"members"`
	// Inside are the destinations that pods reach with their own address.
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
	Endpoint netip.Addr `json:"endpoint,omitzero"`
	// Senders are the addresses that its tunnel packets may come from.
	Senders  []netip.Addr        `json:"senders,omitempty"`
	MAC      MAC                 `json:"mac"`
	Ranges   []netip.Prefix      `json:"ranges"`
	Offer    cluster.EgressOffer `json:"offer,omitzero"`
	Excluded bool                `json:"excluded,omitempty"`
	NotReady bool                `json:"notReady,omitempty"`
	Cordoned bool                `json:"cordoned,omitempty"`
}

// NewTopology cuts a plan down. except are the --no-masquerade-cidr. It returns nil while this node serves no range.
func NewTopology(network *plan.Network, except []netip.Prefix, nodeExists bool) *Topology {
	local := network.Local
	if len(local.NodeAddrs()) == 0 {
		return nil
	}
	t := &Topology{Self: network.Self.Name, Tunnel: tunnelOf(network)}
	self := memberOf(network.Self, local.Serves)
	self.Excluded = self.Excluded || !nodeExists
	t.Members = []Member{self}
	pods, nodes := slices.Concat(local.Serves, local.PodsOnly), network.Self.Addresses()
	for _, peer := range network.Peers {
		ranges := peer.RoutedRanges()
		pods, nodes = append(pods, ranges...), append(nodes, peer.Addresses...)
		if peer.Node.Announced && len(ranges) > 0 {
			t.Members = append(t.Members, t.peerOf(network, peer, ranges))
		}
	}
	slices.SortFunc(t.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	t.Inside = merge(slices.Concat(pods, except), nodes)
	t.Reserved = merge(slices.Concat(pods, local.ServiceCIDRs), nil)
	for _, subnet := range network.Host.Subnets {
		if subnet.Link != network.Host.Underlay && !slices.Contains(t.OtherLinks, subnet.Link.Name) {
			t.OtherLinks = append(t.OtherLinks, subnet.Link.Name)
		}
	}
	return t
}

// tunnelOf lets the tunnel run between the nodes' uplinks. With WireGuard it runs between their addresses in the pod
// ranges, so that it is encrypted as pod traffic is.
func tunnelOf(network *plan.Network) Tunnel {
	const overheadIPv4, overheadIPv6, leastWithIPv6 = 50, 70, 1280
	t := Tunnel{Source: network.Host.TunnelSource, Port: network.VXLANPort, Addrs: network.Local.NodeAddrs()}
	carried := network.Host.MTU
	if network.UsesWireGuard() {
		t.Source = cmp.Or(cluster.OfFamily(t.Addrs, t.Source.Is6()), t.Addrs[0])
		carried = network.Local.OverlayMTU
	}
	t.MTU = carried - overheadIPv4
	if t.Source.Is6() {
		t.MTU = carried - overheadIPv6
	}
	if slices.ContainsFunc(t.Addrs, netip.Addr.Is6) {
		t.MTU = max(t.MTU, leastWithIPv6)
	}
	return t
}

func memberOf(n *cluster.Node, ranges []netip.Prefix) Member {
	m := Member{
		Name: n.Name, Created: n.Created, Addr: cmp.Or(n.Underlay(false), n.Underlay(true)),
		MAC: plan.TunnelMAC(n.Ranges[0]), Ranges: ranges,
		Excluded: n.Exclusion != cluster.NotExcluded, NotReady: n.Readiness == cluster.NotReady, Cordoned: n.Cordoned,
	}
	if n.Announcement != nil && n.Announcement.Egress != nil {
		m.Offer = *n.Announcement.Egress
	}
	return m
}

func (t *Topology) peerOf(network *plan.Network, peer *plan.Peer, ranges []netip.Prefix) Member {
	m := memberOf(peer.Node, ranges)
	for _, r := range peer.Ranges {
		if r.Routed && !r.Extra {
			m.Senders = append(m.Senders, owned.NodeAddr(r.Prefix))
		}
	}
	m.Endpoint = peer.Endpoint
	if network.UsesWireGuard() {
		m.Endpoint = cluster.OfFamily(m.Senders, t.Tunnel.Source.Is6())
	}
	if !network.OnlyEncrypted() {
		m.Senders = append(m.Senders, peer.Node.Senders()...)
	}
	return m
}

func merge(prefixes []netip.Prefix, addrs []netip.Addr) []netipx.IPRange {
	var all netipx.IPSetBuilder
	for _, p := range prefixes {
		all.AddPrefix(p)
	}
	for _, a := range addrs {
		all.Add(a)
	}
	set, _ := all.IPSet() // all are valid
	return set.Ranges()
}

// Member returns nil for a node that is none.
func (t *Topology) Member(name string) *Member {
	i, found := slices.BinarySearchFunc(t.Members, name, func(m Member, name string) int {
		return cmp.Compare(m.Name, name)
	})
	if !found {
		return nil
	}
	return &t.Members[i]
}

// IsInside reports whether pods reach a destination with their own address.
func (t *Topology) IsInside(a netip.Addr) bool { return contains(t.Inside, a) }

func contains(sorted []netipx.IPRange, a netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(sorted, a, func(r netipx.IPRange, a netip.Addr) int { return r.To().Compare(a) })
	return i < len(sorted) && sorted[i].Contains(a)
}

// Carries reports whether this node has pods of an address's family.
func (t Tunnel) Carries(a netip.Addr) bool { return cluster.OfFamily(t.Addrs, a.Is6()).IsValid() }
