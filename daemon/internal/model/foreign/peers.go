package foreign

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
)

// Remains reports whether any node still runs the other network.
func Remains(nodes []*cluster.Node) bool {
	return slices.ContainsFunc(nodes, (*cluster.Node).RunsForeign)
}

// Announced returns the other network's settings as a node that took over has announced them.
func Announced(nodes []*cluster.Node) (settings cluster.ForeignSettings, found bool) {
	for _, n := range nodes {
		if a := n.Announcement; a != nil && a.Foreign != nil && len(a.Foreign.Networks) > 0 {
			settings = *a.Foreign
			settings.Open = false
			return settings, true
		}
	}
	return settings, false
}

// Join returns the annotations for a node that never ran the other network, modelled on a peer's.
// It returns nil if no peer has any.
func Join(self *cluster.Node, nodes []*cluster.Node) *cluster.Foreign {
	i := slices.IndexFunc(nodes, func(n *cluster.Node) bool { return n.Foreign != nil && n.Foreign.Supported() })
	if i < 0 {
		return nil
	}
	model := nodes[i].Foreign
	own := &cluster.Foreign{Prefix: model.Prefix, Backend: model.Backend}
	for _, r := range self.Ranges {
		v6 := r.Addr().Is6()
		if !model.End(v6).Public.IsValid() || !self.Underlay(v6).IsValid() {
			continue
		}
		end := own.End(v6)
		end.Public = self.Underlay(v6)
		if own.Backend == cluster.BackendVXLAN {
			end.VNI, end.MAC = model.End(v6).VNI, plan.TunnelMAC(r)
		}
	}
	return own
}

// Peer is one pod range of another node, as the other network reaches it.
type Peer struct {
	cluster.ForeignEnd
	Range netip.Prefix
	node  *cluster.Node
}

// Peers returns the other nodes' ranges of a family.
// Those of Podway's nodes count, as they answer the other network too.
func Peers(self string, nodes []*cluster.Node, v6 bool) (peers []Peer) {
	for _, n := range nodes {
		r, hasRange := plan.RangeOfFamily(n.Ranges, v6)
		if n.Name != self && hasRange && n.Foreign != nil && n.Foreign.End(v6).Public.IsValid() {
			peers = append(peers, Peer{*n.Foreign.End(v6), r, n})
		}
	}
	return peers
}

// Routes returns the ranges that the other network sends to the node.
func (p Peer) Routes() []netip.Prefix {
	return append([]netip.Prefix{p.Range}, p.ofFamily(p.node.InheritedRanges())...)
}

// Allocated returns exactly the node's addresses, where the network's own allocator issues them.
func (p Peer) Allocated() []netip.Prefix {
	share := p.node.Inherited
	if share == nil {
		return nil
	}
	return p.ofFamily(slices.Concat(p.node.InheritedRanges(), share.Granted, share.Kept))
}

func (p Peer) ofFamily(ranges []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is6() != p.Range.Addr().Is6() })
}

// Hop is the peer's address on the tunnel.
func (p Peer) Hop() netip.Addr { return cmp.Or(p.Addr, p.Range.Addr()) }
