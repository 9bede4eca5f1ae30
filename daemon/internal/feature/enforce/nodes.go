package enforce

import (
	"slices"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/owned"
)

// nodes is the cluster's nodes as policy knows them. It is kept only while a policy exists.
type nodes struct {
	list *[]policy.Node
	// list was made from these.
	all     *cluster.List[*cluster.Node]
	network *plan.Network
}

// current returns the same pointer until an address changes, and nil until the Nodes are known.
func (n *nodes) current(node *feature.Node) *[]policy.Node {
	all, network := node.Nodes.Get(), node.Network.Get()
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
	ranges := n.AllRanges()
	if network != nil {
		if peer := network.Peers.Find(n.Name); peer != nil {
			ranges = peer.RoutedRanges() // a refused range may be another node's
		}
	}
	node := policy.Node{Name: n.Name, Addrs: n.Addresses(), Ranges: ranges}
	for _, r := range ranges {
		node.TunnelAddrs = append(node.TunnelAddrs, owned.NodeAddr(r))
	}
	return node
}

func sameNode(a, b policy.Node) bool {
	return a.Name == b.Name && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.Ranges, b.Ranges)
}
