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

// Planner cuts each plan down to a topology. A peer that has not changed keeps its Member, so that a writer can
// tell the few that have from their pointers.
type Planner struct {
	// Except are the --no-masquerade-cidr.
	Except []netip.Prefix

	// known are the last plan's peers, as seen from the tunnel's source.
	known  map[*plan.Peer]*knownPeer
	source netip.Addr
}

// knownPeer is a peer's share of a topology.
type knownPeer struct {
	// member is nil unless the peer runs Podway and has a range.
	member  *Member
	ranges  []netip.Prefix
	senders []netip.Addr
}

// Topology returns nil while this node serves no range.
func (p *Planner) Topology(network *plan.Network, nodeExists bool) *Topology {
	local := network.Local
	if len(local.NodeAddrs()) == 0 {
		return nil
	}
	t := &Topology{Self: network.Self.Name, Tunnel: tunnelOf(network)}
	t.NodeAddrs = append(make([]netip.Addr, 0, len(network.Peers)+2), network.Self.Addresses()...)
	t.Members = make([]*Member, 0, len(network.Peers)+1)
	var pods netipx.IPSetBuilder
	addPrefixes(&pods, local.Serves, local.PodsOnly)

	known := make(map[*plan.Peer]*knownPeer, len(network.Peers))
	for _, peer := range network.Peers {
		share := p.known[peer]
		if share == nil || p.source != t.Tunnel.Source {
			share = peerOf(network, peer, t.Tunnel.Source.Is6())
		}
		known[peer] = share
		addPrefixes(&pods, share.ranges)
		t.NodeAddrs, t.Senders = append(t.NodeAddrs, peer.Addresses...), append(t.Senders, share.senders...)
		if share.member != nil {
			t.Members = append(t.Members, share.member)
		}
	}
	p.known, p.source = known, t.Tunnel.Source

	self := memberOf(network.Self, local.Serves)
	self.Excluded = self.Excluded || !nodeExists
	place, _ := t.search(t.Self)
	t.Members = slices.Insert(t.Members, place, self)
	t.NodeAddrs, t.Senders = sortedOnce(t.NodeAddrs), sortedOnce(t.Senders)
	podRanges, _ := pods.IPSet() // all are valid
	t.Inside, t.Reserved = merge(podRanges, p.Except), merge(podRanges, local.ServiceCIDRs)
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

func memberOf(n *cluster.Node, ranges []netip.Prefix) *Member {
	m := &Member{
		Name: n.Name, Created: n.Created, Addr: cmp.Or(n.Underlay(false), n.Underlay(true)),
		MAC: plan.TunnelMAC(n.Ranges[0]), Ranges: ranges,
		Excluded: n.Exclusion != cluster.NotExcluded, NotReady: n.Readiness == cluster.NotReady, Cordoned: n.Cordoned,
	}
	if n.Announcement != nil && n.Announcement.Egress != nil {
		m.Offer = *n.Announcement.Egress
	}
	return m
}

func peerOf(network *plan.Network, peer *plan.Peer, tunnelIs6 bool) *knownPeer {
	k := &knownPeer{ranges: peer.RoutedRanges()}
	if !peer.Node.Announced || len(k.ranges) == 0 {
		return k
	}
	for _, r := range peer.Ranges {
		if r.Routed && !r.Extra {
			k.senders = append(k.senders, owned.NodeAddr(r.Prefix))
		}
	}
	k.member = memberOf(peer.Node, k.ranges)
	k.member.Endpoint = peer.Endpoint
	if network.UsesWireGuard() {
		k.member.Endpoint = cluster.OfFamily(k.senders, tunnelIs6)
	}
	if !network.OnlyEncrypted() {
		k.senders = append(k.senders, peer.Node.Senders()...)
	}
	return k
}

func sortedOnce(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

func addPrefixes(set *netipx.IPSetBuilder, lists ...[]netip.Prefix) {
	for _, prefixes := range lists {
		for _, p := range prefixes {
			set.AddPrefix(p)
		}
	}
}

func merge(set *netipx.IPSet, more []netip.Prefix) []netipx.IPRange {
	var all netipx.IPSetBuilder
	all.AddSet(set)
	addPrefixes(&all, more)
	merged, _ := all.IPSet() // all are valid
	return merged.Ranges()
}
