package enforce

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/policy"
)

// nodes is the cluster's nodes as policy knows them. It is kept only while a policy exists.
type nodes struct {
	list *[]policy.Node
	// list was made from these.
	all     *cluster.List[*cluster.Node]
	network *plan.Network
}

// current returns the same pointer until an address changes, and nil until the Nodes are known.
func (n *nodes) current(all *cluster.List[*cluster.Node], network *plan.Network) *[]policy.Node {
	if all == nil || all == n.all && network == n.network {
		return n.list
	}
	n.all, n.network = all, network
	list := make([]policy.Node, len(*all))
	for i, one := range *all {
		list[i] = policyNode(one, network)
	}
	if n.list == nil || !slices.EqualFunc(*n.list, list, sameNode) {
		n.list = &list
	}
	return n.list
}

func policyNode(n *cluster.Node, network *plan.Network) policy.Node {
	ranges := slices.Concat(n.AllRanges(), n.InheritedRanges())
	if network != nil {
		if peer := network.Peers.Find(n.Name); peer != nil {
			ranges = peer.RoutedRanges() // a refused range may be another node's
		}
	}
	node := policy.Node{Name: n.Name, Addrs: n.Addresses(), Ranges: ranges}
	node.External = slices.DeleteFunc(slices.Clone(n.AllAddresses()), func(a netip.Addr) bool {
		return slices.Contains(node.Addrs, a)
	})
	node.TunnelAddrs = n.OwnAddrs(ranges)
	return node
}

func sameNode(a, b policy.Node) bool {
	return a.Name == b.Name && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.External, b.External) &&
		slices.Equal(a.Ranges, b.Ranges) && slices.Equal(a.TunnelAddrs, b.TunnelAddrs)
}
