package services

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/plan"
)

// Surroundings is what the proxy takes from the pod network. No two ranges of a list overlap.
type Surroundings struct {
	// Pods are all nodes' pod ranges.
	Pods []netip.Prefix
	// ServiceRanges hold only addresses that are a Service's or nobody's.
	ServiceRanges []netip.Prefix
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
	for _, r := range slices.Concat(network.Local.Serves, network.Local.PodsOnly) {
		pods.AddPrefix(r)
	}
	for _, peer := range network.Peers {
		for _, r := range peer.RoutedRanges() {
			pods.AddPrefix(r)
		}
		for _, addr := range peer.Node.AllAddresses() {
			services.Remove(addr)
		}
	}
	for _, subnet := range network.Host.Subnets {
		if !subnet.Prefix.IsSingleIP() { // kube-proxy in IPVS mode makes each ClusterIP one
			services.RemovePrefix(subnet.Prefix)
		}
	}
	podSet, _ := pods.IPSet()
	services.RemoveSet(podSet)
	serviceSet, _ := services.IPSet()
	return Surroundings{Pods: podSet.Prefixes(), ServiceRanges: serviceSet.Prefixes()}
}
