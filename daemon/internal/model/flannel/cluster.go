package flannel

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
)

// UsualPort is the kernel's default for VXLAN, which flannel leaves as it is.
const UsualPort = 8472

// TunnelName is that of flannel's VXLAN device of a family.
func TunnelName(vni int, v6 bool) string {
	if v6 {
		return fmt.Sprint("flannel-v6.", vni)
	}
	return fmt.Sprint("flannel.", vni)
}

// Remains reports whether any node still runs flannel.
func Remains(nodes []*cluster.Node) bool {
	return slices.ContainsFunc(nodes, (*cluster.Node).RunsFlannel)
}

// Announced returns flannel's settings as a node that took over has announced them.
func Announced(nodes []*cluster.Node) (settings cluster.FlannelSettings, found bool) {
	for _, n := range nodes {
		if a := n.Announcement; a != nil && a.Flannel != nil && len(a.Flannel.Networks) > 0 {
			settings = *a.Flannel
			settings.Open = false
			return settings, true
		}
	}
	return settings, false
}

// Join returns the annotations for a node that never ran flannel, modelled on a peer's.
// It returns nil if no peer has any.
func Join(self *cluster.Node, nodes []*cluster.Node) *cluster.Flannel {
	i := slices.IndexFunc(nodes, func(n *cluster.Node) bool { return n.Flannel != nil && n.Flannel.Supported() })
	if i < 0 {
		return nil
	}
	model := nodes[i].Flannel
	own := &cluster.Flannel{Prefix: model.Prefix, Backend: model.Backend}
	for _, r := range self.Ranges {
		v6 := r.Addr().Is6()
		if !model.End(v6).Public.IsValid() || !self.Underlay(v6).IsValid() {
			continue
		}
		end := own.End(v6)
		end.Public = self.Underlay(v6)
		if own.Backend == cluster.FlannelVXLAN {
			end.VNI, end.MAC = model.End(v6).VNI, plan.TunnelMAC(r)
		}
	}
	return own
}

// Peer is one pod range of another node, as flannel reaches it.
type Peer struct {
	cluster.FlannelEnd
	Range netip.Prefix
}

// Peers returns the other nodes' ranges of a family. Those of Podway's nodes count, as they answer flannel too.
func Peers(self string, nodes []*cluster.Node, v6 bool) (peers []Peer) {
	for _, n := range nodes {
		r, hasRange := plan.RangeOfFamily(n.Ranges, v6)
		if n.Name != self && hasRange && n.Flannel != nil && n.Flannel.End(v6).Public.IsValid() {
			peers = append(peers, Peer{*n.Flannel.End(v6), r})
		}
	}
	return peers
}
