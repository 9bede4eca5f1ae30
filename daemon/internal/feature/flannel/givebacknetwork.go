package flannel

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/nodestate"
)

// restoreNetwork writes the routes and rules that flanneld would, so that the node works until that has started.
func (g *Return) restoreNetwork() error {
	now, err := openTunnels(g.links, g.record, g.self, g.nodes, &reconcile.Result{})
	if err != nil {
		return err
	}
	if err := (&pinner{}).pin(g.destinations()); err != nil {
		return err
	}
	subnet := g.subnet()
	for _, podRange := range g.self.Ranges {
		v6 := podRange.Addr().Is6()
		for _, peer := range flannel.Peers(g.self.Name, g.nodes, v6) {
			if err := g.routeTo(peer, now); err != nil {
				return fmt.Errorf("routing %s as flannel does: %w", peer.Range, err)
			}
		}
		network, _ := plan.RangeOfFamily(subnet.Networks, v6)
		if err := restoreRules(network, podRange, subnet.Masquerade); err != nil {
			return err
		}
	}
	_, err = atomicfile.Write(g.record.Layout.SubnetFile, []byte(subnet.String()), 0o644)
	return err
}

// subnet makes up for what the node never knew. flanneld writes the file anew when it starts.
func (g *Return) subnet() flannel.Subnet {
	s := flannel.Subnet{
		Networks: g.record.Settings.Networks, Ranges: g.self.Ranges, MTU: g.record.MTU,
		Masquerade: g.record.Settings.Masquerade || len(g.record.Settings.Networks) == 0,
	}
	covers := plan.Covers{}
	for _, n := range g.nodes {
		for _, r := range n.Ranges {
			covers.Add(r)
		}
	}
	for _, r := range g.self.Ranges {
		if !slices.ContainsFunc(s.Networks, r.Overlaps) {
			sorted := covers.Sorted()
			s.Networks = append(slices.Clip(s.Networks), sorted[slices.IndexFunc(sorted, r.Overlaps)])
		}
	}
	state, _, _ := nodestate.Read(g.folders.Data)
	s.MTU = cmp.Or(s.MTU, state.MTU)
	return s
}

func (g *Return) routeTo(peer flannel.Peer, now plan.Flannel) error {
	route := &netlink.Route{Dst: ips.IPNet(peer.Range), Gw: peer.Public.AsSlice()}
	if peer.VNI == 0 || now.DirectRouting {
		ways, err := g.links.RouteGet(route.Gw)
		if err == nil && ways[0].Gw == nil {
			return g.links.RouteReplace(route)
		}
	}
	route.LinkIndex, route.Flags = int(now.Tunnel(peer.Range.Addr().Is6())), int(netlink.FLAG_ONLINK)
	if peer.VNI == 0 || route.LinkIndex == 0 {
		return nil // flannel does not reach it either
	}
	// In IPv6 the kernel takes flannel's next hop only once the range leads through the tunnel.
	for _, hop := range []netip.Addr{plan.FlannelHop(peer.Range), peer.Range.Addr()} {
		route.Gw = hop.AsSlice()
		if err := g.links.RouteReplace(route); err != nil {
			return err
		}
	}
	return nil
}

// restoreLocalRoute is needed as Podway's route to the range's first address had replaced the kernel's.
func (g *Return) restoreLocalRoute(t tunnel) error {
	link, err := g.links.Find(t.name())
	if link == nil || t.v6() {
		return err
	}
	addr := t.podRange.Addr()
	return g.links.RouteReplace(&netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_KERNEL, Scope: netlink.SCOPE_HOST,
		Dst: ips.IPNet(ips.Single(addr)), Src: addr.AsSlice(), LinkIndex: link.Attrs().Index,
	})
}

// keepUntranslated leaves the uplink's reverse path filter loose if a connection between a pod and another node
// is open with no NAT. flannel sends its two directions on different links.
func (g *Return) keepUntranslated() error {
	var pods, nodes netipx.IPSetBuilder
	for _, n := range g.nodes {
		for _, r := range n.Ranges {
			pods.AddPrefix(r)
		}
		for _, a := range n.Addresses() {
			nodes.Add(a)
		}
	}
	isPod, _ := pods.IPSet()
	isNode, _ := nodes.IPSet()
	own := func(a netip.Addr) bool {
		return slices.Contains(g.self.Addresses(), a) || flannel.Gateway(g.self.Ranges, a).IsValid()
	}
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	found := false
	err = table.Each(func(flow conntrack.Flow) {
		a, b := flow.Reply.Source.Addr(), flow.Reply.Dest.Addr()
		mixed := isPod.Contains(a) && isNode.Contains(b) || isNode.Contains(a) && isPod.Contains(b)
		found = found || a.Is4() && mixed && own(a) != own(b)
	})
	if err != nil || !found {
		return err
	}
	uplink, err := linkWith(g.links, g.self.Underlay(false))
	if uplink == nil {
		return err
	}
	_, err = g.folders.Sysctls.Set("ipv4/conf/"+uplink.Attrs().Name+"/rp_filter", "2")
	return err
}
