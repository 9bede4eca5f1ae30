package takeover

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// When Felix starts, it deletes every neighbour and every route of the main table that it would not have written to
// its tunnel, and only then writes its own. Between the two halves of a return, the node depends on none of those.
// What this file writes goes with Podway's other routes in the second half.

// writeSpareRoutes repeats the way to each peer's addresses in a table that comes before the main one.
func (g *Return) writeSpareRoutes(now plan.Foreign) error {
	for _, podRange := range g.self.Ranges {
		v6 := podRange.Addr().Is6()
		peers := foreign.Peers(g.self.Name, g.nodes, v6)
		for _, peer := range peers {
			for _, to := range peer.Allocated() {
				route := g.routeOf(peer, to, now)
				if route == nil {
					continue
				}
				route.Table, route.Protocol = owned.ReturnTable, owned.Protocol
				if err := g.links.RouteReplace(route); err != nil {
					return fmt.Errorf("writing a spare route to %s: %w", to, err)
				}
			}
		}
		if err := consultSpareRoutes(podRange.Addr()); err != nil {
			return err
		}
	}
	if err := g.useNetworksHops(int(now.Tunnel6)); err != nil {
		return err
	}
	return g.removeHostRoutes(now)
}

// removeHostRoutes leaves a peer's single addresses to the spare routes. Felix takes a route to one address for that of
// a pod. With one that it would not have written, it deletes the conntrack entries of that address too, and so resets
// each connection to it that this node translates.
func (g *Return) removeHostRoutes(now plan.Foreign) error {
	routes, err := listRoutes(g.links)
	if err != nil {
		return err
	}
	for _, route := range routes {
		to := ips.Prefix(route.Dst)
		inTunnel := route.LinkIndex == int(now.Tunnel(to.Addr().Is6()))
		isMarked := slices.Contains(g.network.RouteProtocols, int(route.Protocol))
		if !to.IsSingleIP() || route.Gw == nil || !inTunnel && !isMarked {
			continue
		}
		if err := g.links.RouteDel(&route); err != nil {
			return fmt.Errorf("removing the route to %s: %w", to, err)
		}
	}
	return nil
}

func consultSpareRoutes(ofFamily netip.Addr) error {
	conn, err := rtnl.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	anywhere := netip.PrefixFrom(ofFamily, 0).Masked()
	err = conn.Rule(rtnl.Create, rtnl.Rule{Priority: owned.RuleReturn, To: anywhere, Table: owned.ReturnTable})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding the rule for the spare routes: %w", err)
	}
	return nil
}

// useNetworksHops changes the IPv6 routes from pods to other nodes. Their next hops on the tunnel were Podway's own.
func (g *Return) useNetworksHops(tunnel6 int) error {
	routes, err := nlsock.Retry(func() ([]netlink.Route, error) {
		return g.links.RouteListFiltered(netlink.FAMILY_V6, &netlink.Route{Table: owned.PeerTable, LinkIndex: tunnel6},
			netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF)
	})
	if err != nil {
		return fmt.Errorf("listing the routes from pods to other nodes: %w", err)
	}
	hops := map[netip.Addr]netip.Addr{}
	for _, peer := range foreign.Peers(g.self.Name, g.nodes, true) {
		hops[plan.ForeignHop(peer.ForeignEnd, peer.Range)] = peer.Hop()
	}
	for _, route := range routes {
		hop, isPodways := hops[ips.Addr(route.Gw)]
		if !isPodways {
			continue
		}
		route.Gw, route.Flags = hop.AsSlice(), int(netlink.FLAG_ONLINK)
		if err := g.links.RouteReplace(&route); err != nil {
			return fmt.Errorf("routing %s as %s does: %w", route.Dst, g.network.Title, err)
		}
	}
	return nil
}
