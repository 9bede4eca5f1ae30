package attachment

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/netconf"
)

// In a pod with several interfaces, each of Podway's has a table of its own.
const (
	sourceTableBase    = 112000 // plus the interface's index
	sourceRulePriority = 32000
)

// podRoutesFor returns the routes of a pod: the configured ones, and for each
// family the default, the pod's subnet and the cluster's ranges. Those keep
// the cluster in reach if another interface takes the default.
func podRoutesFor(
	r *Record, subnets []netip.Prefix, configured []netconf.Route, cluster []netip.Prefix,
) []netconf.Route {
	var routes []netconf.Route
	add := func(route netconf.Route) {
		i := slices.IndexFunc(r.Gateways, func(g netip.Addr) bool { return g.Is4() == route.Dst.Addr().Is4() })
		if i < 0 || slices.ContainsFunc(routes, func(o netconf.Route) bool {
			return o.Dst == route.Dst && o.Table == route.Table
		}) {
			return
		}
		if !route.OnLink() {
			route.Gateway = cmp.Or(route.Gateway, r.Gateways[i])
		}
		routes = append(routes, route)
	}
	for _, route := range configured {
		add(route)
	}
	for i, addr := range r.Addrs {
		add(netconf.Route{Dst: netip.PrefixFrom(addr, 0).Masked()})
		if !subnets[i].IsSingleIP() {
			add(netconf.Route{Dst: subnets[i], Gateway: r.Gateways[i]})
		}
	}
	for _, dst := range cluster {
		add(netconf.Route{Dst: dst})
	}
	return routes
}

func (n *namespace) routes() ([]rtnl.Route, error) {
	return n.Routes(func(r rtnl.Route, _ bool) bool { return r.Kind == rtnl.Unicast })
}

// addRoutes ranks each route behind any that the pod already has to the same place.
func (n *namespace) addRoutes(link *rtnl.Link, r *Record, routes []netconf.Route) error {
	existing, err := n.routes()
	if err != nil {
		return err
	}
	add := func(route netconf.Route) error {
		want := rtnl.Route{
			Kind: rtnl.Unicast, Link: link.Index, Dst: route.Dst, Via: route.Gateway, Scope: route.Scope,
			MTU: uint16(route.MTU), AdvMSS: uint16(route.AdvMSS), Metric: uint32(route.Priority),
			Table: cmp.Or(uint32(route.Table), unix.RT_TABLE_MAIN),
		}
		if !route.Gateway.IsValid() {
			want.Scope = max(want.Scope, unix.RT_SCOPE_LINK)
		}
		for _, other := range existing {
			if route.Priority == 0 && other.Dst == want.Dst && other.Table == want.Table {
				want.Metric = max(want.Metric, other.Metric+1)
			}
		}
		if err := n.Route(rtnl.Create, want); err != nil {
			return fmt.Errorf("adding the pod's route to %s: %w", route.Dst, err)
		}
		return nil
	}

	// Whatever its address, a next hop can only be the other end of the veth.
	var hops []netip.Addr
	for _, route := range routes {
		hops = append(hops, route.Gateway)
	}
	hops = without(hops, []netip.Addr{{}}) // a route on the link has none
	for _, hop := range hops {
		neighbour := rtnl.Neighbour{Link: link.Index, Addr: hop, MAC: rtnl.MAC(r.HostMAC())}
		if err := n.Neighbour(rtnl.Replace, neighbour); err != nil {
			return fmt.Errorf("adding the pod's neighbour %s: %w", hop, err)
		}
		if err := add(netconf.Route{Dst: ips.Single(hop)}); err != nil {
			return err
		}
	}
	for _, route := range routes {
		if route.Dst != ips.Single(route.Gateway) {
			if err := add(route); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(existing, func(other rtnl.Route) bool {
		return other.Link != link.Index && other.Link != 1
	}) {
		return n.routeBySource()
	}
	return nil
}

// routeBySource makes each address of Podway's leave by its own interface,
// since the node drops it on any other.
func (n *namespace) routeBySource() error {
	defaults, err := n.Routes(func(r rtnl.Route, ours bool) bool {
		return ours && r.Table == unix.RT_TABLE_MAIN && r.Dst.Bits() == 0
	})
	if err != nil {
		return err
	}
	addrs, err := n.Addrs()
	if err != nil {
		return err
	}
	for _, route := range defaults {
		route.Table, route.Metric = sourceTable(route.Link), 0
		if err := n.Route(rtnl.Replace, route); err != nil {
			return fmt.Errorf("adding a route to the pod's table %d: %w", route.Table, err)
		}
		for _, addr := range addrs[route.Link] {
			if addr.Is4() != route.Dst.Addr().Is4() {
				continue
			}
			err := n.Rule(rtnl.Create, sourceRule(addr, route.Table))
			if err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("adding the pod's rule for %s: %w", addr, err)
			}
		}
	}
	return nil
}

// dropSourceRules removes what does not go with the link.
func (n *namespace) dropSourceRules(addrs []netip.Addr) {
	for _, addr := range addrs {
		_ = n.Rule(rtnl.Delete, sourceRule(addr, 0)) // most pods have none
	}
}

func sourceTable(link int32) uint32 { return sourceTableBase + uint32(link) }

func sourceRule(addr netip.Addr, table uint32) rtnl.Rule {
	return rtnl.Rule{From: ips.Single(addr), Table: table, Priority: sourceRulePriority}
}
