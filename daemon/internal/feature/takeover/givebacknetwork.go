package takeover

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/nodestate"
)

// restoreNetwork writes the routes and rules of the network's daemon, so that the node works until that starts.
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
		for _, peer := range foreign.Peers(g.self.Name, g.nodes, v6) {
			if err := g.routeTo(peer, now); err != nil {
				return err
			}
		}
	}
	if g.network.OwnAllocator {
		if err := g.writeSpareRoutes(now); err != nil {
			return err
		}
	}
	if err := standBy(g.network, subnet); err != nil || g.network.FormatSubnet == nil {
		return err
	}
	_, err = atomicfile.Write(g.record.Layout.SubnetFile, []byte(g.network.FormatSubnet(subnet)), 0o644)
	return err
}

// subnet makes up for what the node never knew. The network's daemon writes the file anew when it starts.
func (g *Return) subnet() foreign.Subnet {
	s := foreign.Subnet{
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

// routeOf returns the route that the network's daemon would write, or nil if it does not reach the peer.
func (g *Return) routeOf(peer foreign.Peer, to netip.Prefix, now plan.Foreign) *netlink.Route {
	route := &netlink.Route{Dst: ips.IPNet(to), Gw: peer.Public.AsSlice()}
	if peer.VNI == 0 || now.DirectRouting {
		ways, err := g.links.RouteGet(route.Gw)
		if err == nil && ways[0].Gw == nil {
			if marks := g.network.RouteProtocols; len(marks) > 0 {
				route.Protocol = netlink.RouteProtocol(marks[0])
			}
			return route
		}
	}
	route.LinkIndex, route.Flags = int(now.Tunnel(peer.Range.Addr().Is6())), int(netlink.FLAG_ONLINK)
	if peer.VNI == 0 || route.LinkIndex == 0 {
		return nil
	}
	route.Gw = peer.Hop().AsSlice()
	return route
}

func (g *Return) routeTo(peer foreign.Peer, now plan.Foreign) error {
	if err := g.leadHopIntoTunnel(peer, now); err != nil {
		return fmt.Errorf("routing %s into %s's tunnel: %w", peer.Hop(), g.network.Title, err)
	}
	for _, to := range peer.Routes() {
		route := g.routeOf(peer, to, now)
		if route == nil {
			continue
		}
		if err := g.links.RouteReplace(route); err != nil {
			return fmt.Errorf("routing %s as %s does: %w", to, g.network.Title, err)
		}
	}
	return nil
}

// leadHopIntoTunnel makes the peer's IPv6 address on the tunnel fit to be a next hop. Linux 6.18 and older refuse a
// next hop that the main table reaches on another link, whichever table the new route is for.
func (g *Return) leadHopIntoTunnel(peer foreign.Peer, now plan.Foreign) error {
	to := peer.Range
	if g.network.OwnAllocator { // the address may lie in any node's range. removeHostRoutes takes this route away.
		to = ips.Single(peer.Hop())
	}
	route := g.routeOf(peer, to, now)
	throughTunnel := route != nil && route.LinkIndex != 0
	if !throughTunnel || !peer.Hop().Is6() {
		return nil
	}
	route.Gw = plan.ForeignHop(peer.ForeignEnd, peer.Range).AsSlice()
	return g.links.RouteReplace(route)
}

// restoreLocalRoute is needed as Podway's route to the tunnel's address had replaced the kernel's.
func (g *Return) restoreLocalRoute(t tunnel) error {
	link, err := g.links.Find(t.name)
	if link == nil || t.v6() {
		return err
	}
	addr := t.addr()
	err = g.links.RouteReplace(&netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_KERNEL, Scope: netlink.SCOPE_HOST,
		Dst: ips.IPNet(ips.Single(addr)), Src: addr.AsSlice(), LinkIndex: link.Attrs().Index,
	})
	if errors.Is(err, unix.EEXIST) { // it is there, behind that of a pod's link with the same address
		return nil
	}
	return err
}

// keepUntranslated leaves the uplink's reverse path filter loose if a connection between a pod and another node
// is open with no NAT. The network sends its two directions on different links.
func (g *Return) keepUntranslated() error {
	var pods, nodes netipx.IPSetBuilder
	for _, n := range g.nodes {
		for _, r := range slices.Concat(n.Ranges, n.InheritedRanges()) {
			pods.AddPrefix(r)
		}
		for _, a := range n.Addresses() {
			nodes.Add(a)
		}
	}
	isPod, _ := pods.IPSet()
	isNode, _ := nodes.IPSet()
	own := func(a netip.Addr) bool {
		return slices.Contains(g.self.Addresses(), a) ||
			plan.Within(ips.Single(a), slices.Concat(g.self.Ranges, g.self.InheritedRanges()))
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
