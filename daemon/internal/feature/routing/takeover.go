package routing

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/conntrack"
)

// followTakeOver takes up what the node now has of the other network's. It fails with errWaiting until that is known.
func (r *router) followTakeOver() (changed bool, err error) {
	if r.TakeOver == nil {
		return false, nil
	}
	now := r.TakeOver.Foreign.Get()
	if now == nil {
		return false, errWaiting
	}
	changed, r.in.Foreign = now != r.in.Foreign, now
	return changed, nil
}

// warnOfReroute names the peers' ranges and addresses whose path is about to change.
func (r *router) warnOfReroute(old, next cluster.List[*plan.Peer]) {
	if r.TakeOver == nil {
		return
	}
	var moved []netip.Prefix
	for _, peer := range next {
		was := old.Find(peer.Node.Name)
		// Before this node has announced itself, the routes are the other network's.
		if was == nil && r.in.Self.Announced || was != nil && maps.Equal(pathsOf(was), pathsOf(peer)) {
			continue
		}
		moved = append(moved, peer.RoutedRanges()...)
		for _, a := range peer.Node.Addresses() {
			moved = append(moved, ips.Single(a))
		}
	}
	if len(moved) > 0 {
		r.TakeOver.BeforeReroute(moved)
	}
}

// familyPath is the way that a peer's ranges of one family take.
type familyPath struct {
	v6     bool
	reason plan.Reason
}

// pathsOf leaves out the ranges themselves, since a peer gains and loses inherited ones without a change of path.
func pathsOf(peer *plan.Peer) map[familyPath]bool {
	paths := map[familyPath]bool{}
	for _, r := range peer.Ranges {
		paths[familyPath{r.Prefix.Addr().Is6(), r.Reason}] = true
	}
	return paths
}

func (r *router) firewallTakeOver() *firewall.TakeOver {
	if r.in.Foreign == nil {
		return nil
	}
	return &firewall.TakeOver{V4: r.in.Host.V4, V6: r.in.Host.V6, Masquerades: r.in.Foreign.Masquerades}
}

// findInheritedInUse adds to inUse the inherited ranges that a pod, or a connection of the node itself, still needs.
func (r *router) findInheritedInUse(inUse plan.Ranges) error {
	ranges := r.in.Self.InheritedRanges()
	if len(ranges) == 0 || r.in.Foreign != nil && r.in.Foreign.SharesAddresses {
		return nil
	}
	note := func(addrs []netip.Addr) {
		for _, one := range ranges {
			inUse[one] = inUse[one] || slices.ContainsFunc(addrs, one.Contains)
		}
	}
	pods, err := attachment.Running()
	if err != nil {
		return fmt.Errorf("listing the running pods: %w", err)
	}
	for _, pod := range pods {
		note(slices.Concat(pod.Addrs, pod.Gateways))
	}
	flows, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer flows.Close()
	return flows.Each(func(flow conntrack.Flow) {
		if answered := flow.Reply.Dest.Addr(); slices.Contains(r.in.Self.Inherited.Own, answered) {
			note([]netip.Addr{answered})
		}
	})
}
