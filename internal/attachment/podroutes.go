package attachment

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/nldump"
	"github.com/podway/podway/internal/owned"
)

// In a pod with several interfaces, each of Podway's has a table of its own.
const (
	sourceTableBase    = 112000 // plus the interface's index
	sourceRulePriority = 32000
)

// podRoutesFor returns the routes of a pod: the configured ones, and for each
// family the default, the pod's subnet and the cluster's ranges. Those keep
// the cluster in reach if another interface takes the default.
func podRoutesFor(r *Record, subnets []netip.Prefix, configured []netconf.Route, cluster []netip.Prefix) []netconf.Route {
	var routes []netconf.Route
	add := func(route netconf.Route) {
		i := slices.IndexFunc(r.Gateways, func(g netip.Addr) bool { return g.Is4() == route.Dst.Addr().Is4() })
		if i < 0 || slices.ContainsFunc(routes, func(o netconf.Route) bool { return o.Dst == route.Dst && o.Table == route.Table }) {
			return
		}
		route.Gateway = cmp.Or(route.Gateway, r.Gateways[i])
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

func (n *namespace) routes() ([]netlink.Route, error) {
	routes, err := nldump.Retry(func() ([]netlink.Route, error) {
		return n.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pod's routes: %w", err)
	}
	return routes, nil
}

func sameDestination(have netlink.Route, want netconf.Route) bool {
	return ips.Prefix(have.Dst) == want.Dst && have.Table == cmp.Or(want.Table, unix.RT_TABLE_MAIN)
}

// addRoutes ranks each route behind any that the pod already has to the same place.
func (n *namespace) addRoutes(link netlink.Link, r *Record, routes []netconf.Route) error {
	existing, err := n.routes()
	if err != nil {
		return err
	}
	index := link.Attrs().Index
	add := func(route netconf.Route) error {
		add := &netlink.Route{
			LinkIndex: index, Dst: ips.IPNet(route.Dst), Gw: route.Gateway.AsSlice(), Protocol: owned.Protocol,
			MTU: route.MTU, AdvMSS: route.AdvMSS, Priority: route.Priority, Table: route.Table,
		}
		if !route.Gateway.IsValid() {
			add.Scope = netlink.SCOPE_LINK
		}
		for _, other := range existing {
			if route.Priority == 0 && sameDestination(other, route) {
				add.Priority = max(add.Priority, other.Priority+1)
			}
		}
		if err := n.RouteAdd(add); err != nil {
			return fmt.Errorf("adding the pod's route to %s: %w", route.Dst, err)
		}
		return nil
	}

	// Whatever its address, a next hop can only be the other end of the veth.
	var hops []netip.Addr
	for _, route := range routes {
		hops = append(hops, route.Gateway)
	}
	hops = without(hops, nil)
	for _, hop := range hops {
		neighbour := &netlink.Neigh{LinkIndex: index, IP: hop.AsSlice(), HardwareAddr: r.HostMAC(), State: netlink.NUD_PERMANENT}
		if err := n.NeighSet(neighbour); err != nil {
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
	if slices.ContainsFunc(existing, func(other netlink.Route) bool { return other.LinkIndex != index && other.LinkIndex != 1 }) {
		return n.routeBySource()
	}
	return nil
}

// routeBySource makes each address of Podway's leave by its own interface,
// since the node drops it on any other.
func (n *namespace) routeBySource() error {
	routes, err := n.routes()
	if err != nil {
		return err
	}
	addrs, err := addrsOf(n.Handle)
	if err != nil {
		return err
	}
	for _, route := range routes {
		dst := ips.Prefix(route.Dst)
		if route.Protocol != owned.Protocol || route.Table != unix.RT_TABLE_MAIN || dst.Bits() != 0 {
			continue
		}
		own := &netlink.Route{LinkIndex: route.LinkIndex, Dst: route.Dst, Gw: route.Gw, Protocol: owned.Protocol, Table: sourceTableBase + route.LinkIndex}
		if err := n.RouteReplace(own); err != nil {
			return fmt.Errorf("adding a route to the pod's table %d: %w", own.Table, err)
		}
		for _, addr := range addrs[route.LinkIndex] {
			if addr.Is4() != dst.Addr().Is4() {
				continue
			}
			if err := n.RuleAdd(sourceRule(addr, own.Table)); err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("adding the pod's rule for %s: %w", addr, err)
			}
		}
	}
	return nil
}

// dropSourceRules removes what does not go with the link.
func (n *namespace) dropSourceRules(addrs []netip.Addr) {
	for _, addr := range addrs {
		_ = n.RuleDel(sourceRule(addr, 0)) // most pods have none
	}
}

func sourceRule(addr netip.Addr, table int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Src, rule.Table, rule.Priority, rule.Protocol = ips.IPNet(ips.Single(addr)), table, sourceRulePriority, owned.Protocol
	return rule
}
