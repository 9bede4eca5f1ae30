package routing

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/ips"
)

// followTakeOver takes up what the node now has of flannel's. It fails with errWaiting until that is known.
func (r *router) followTakeOver() (changed bool, err error) {
	if r.node.TakeOver == nil {
		return false, nil
	}
	now := r.node.TakeOver.Flannel.Get()
	if now == nil {
		return false, errWaiting
	}
	changed, r.in.Flannel = now != r.in.Flannel, now
	return changed, nil
}

// warnOfReroute names the peers' ranges and addresses whose path is about to change.
func (r *router) warnOfReroute(old, next cluster.List[*plan.Peer]) {
	if r.node.TakeOver == nil {
		return
	}
	sameReason := func(a, b plan.Range) bool { return a.Reason == b.Reason }
	var moved []netip.Prefix
	for _, peer := range next {
		was := old.Find(peer.Node.Name)
		// Before this node has announced itself, the routes are flannel's.
		if was == nil && r.in.Self.Announced || was != nil && slices.EqualFunc(was.Ranges, peer.Ranges, sameReason) {
			continue
		}
		moved = append(moved, peer.Node.Ranges...)
		for _, a := range peer.Node.Addresses() {
			moved = append(moved, ips.Single(a))
		}
	}
	if len(moved) > 0 {
		r.node.TakeOver.BeforeReroute(moved)
	}
}

func (r *router) firewallFlannel() *firewall.Flannel {
	if r.in.Flannel == nil {
		return nil
	}
	return &firewall.Flannel{V4: r.in.Host.V4, V6: r.in.Host.V6, Masquerades: r.in.Flannel.Masquerades}
}
