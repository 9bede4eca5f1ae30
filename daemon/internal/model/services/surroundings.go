package services

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/plan"
)

// Surroundings is what the proxy knows of the cluster beside its Services. Lists of ranges are in order, and no
// two ranges of a list overlap.
type Surroundings struct {
	// Pods are all nodes' pod ranges.
	Pods []netip.Prefix
	// ServiceRanges hold only addresses that are a Service's or nobody's.
	ServiceRanges []netip.Prefix
	// Nodes are the addresses of all nodes, in order. They include the address that a node has in its pod range.
	Nodes []netip.Addr
	// NodeNames has the name of the node at each of those addresses.
	NodeNames map[netip.Addr]string
	// Resolvers are this node's DNS servers.
	Resolvers                []netip.Addr
	VXLANPort, WireGuardPort uint16

	// APIServers are where this daemon reaches the API server. Survey leaves them and BalancerRanges empty.
	APIServers []netip.AddrPort
	// BalancerRanges hold the LoadBalancer addresses that Podway gives out.
	BalancerRanges []netipx.IPRange
}

// Survey takes a plan, which may be nil. Where a service range overlaps a real network, the network keeps working.
func Survey(network *plan.Network) (s Surroundings) {
	if network == nil {
		return s
	}
	var pods, services netipx.IPSetBuilder
	for _, r := range network.Local.ServiceCIDRs {
		services.AddPrefix(r)
	}
	for _, r := range slices.Concat(network.Local.Sources(), network.Local.PodsOnly) {
		pods.AddPrefix(r)
	}
	names := map[netip.Addr]string{}
	addNode := func(name string, addrs ...netip.Addr) {
		for _, addr := range addrs {
			names[addr] = name
		}
	}
	self := network.Self
	addNode(self.Name, slices.Concat(self.Addresses(), self.ExternalIPs, network.Local.NodeAddrs())...)
	for _, peer := range network.Peers {
		for _, r := range peer.RoutedRanges() {
			pods.AddPrefix(r)
			if own := peer.Node.OwnAddr(r); own.IsValid() && slices.Contains(peer.Node.Ranges, r) {
				addNode(peer.Node.Name, own)
			}
		}
		for _, addr := range peer.Node.AllAddresses() {
			services.Remove(addr)
		}
		addNode(peer.Node.Name, peer.Node.Addresses()...)
		addNode(peer.Node.Name, peer.Node.ExternalIPs...)
	}
	for _, subnet := range network.Host.Subnets {
		if !subnet.Prefix.IsSingleIP() { // kube-proxy in IPVS mode makes each ClusterIP one
			services.RemovePrefix(subnet.Prefix)
		}
	}
	podSet, _ := pods.IPSet()
	services.RemoveSet(podSet)
	serviceSet, _ := services.IPSet()
	return Surroundings{
		Pods: podSet.Prefixes(), ServiceRanges: serviceSet.Prefixes(),
		Nodes: slices.SortedFunc(maps.Keys(names), netip.Addr.Compare), NodeNames: names,
		Resolvers: network.Host.DNS, VXLANPort: network.VXLANPort, WireGuardPort: network.WireGuardPort,
	}
}

// IsNode reports whether a node has the address.
func (s *Surroundings) IsNode(addr netip.Addr) bool {
	_, found := s.NodeNames[addr]
	return found
}

// within takes ranges that are in order and do not overlap.
func within(ranges []netip.Prefix, addr netip.Addr) bool {
	after, isFirst := slices.BinarySearchFunc(ranges, addr, func(r netip.Prefix, addr netip.Addr) int {
		return r.Addr().Compare(addr)
	})
	return isFirst || after > 0 && ranges[after-1].Contains(addr)
}
