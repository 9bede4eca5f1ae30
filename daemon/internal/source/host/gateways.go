package host

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

const ethernetMTU = 1500

func listGateways(nl *netlink.Handle) ([]machine.Gateway, error) {
	return nlsock.Retry(func() (gateways []machine.Gateway, err error) {
		for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
			// A nil Dst selects the default routes.
			err = nl.RouteListFilteredIter(family, &netlink.Route{}, netlink.RT_FILTER_DST, func(r netlink.Route) bool {
				hops := r.MultiPath
				if r.LinkIndex != 0 {
					hops = append(hops, &netlink.NexthopInfo{LinkIndex: r.LinkIndex, Gw: r.Gw})
				}
				for _, hop := range hops {
					addr, _ := netipx.FromStdIP(hop.Gw)
					source, _ := netipx.FromStdIP(r.Src)
					gateways = append(gateways, machine.Gateway{
						Addr: addr, Link: hop.LinkIndex, V6: family == netlink.FAMILY_V6, Source: source,
					})
				}
				return true
			})
			if err != nil {
				return nil, err
			}
		}
		return gateways, nil
	})
}

// listRoutes returns the main table's routes on a link, less the default routes and Podway's.
func listRoutes(nl *netlink.Handle, link int) ([]machine.Route, error) {
	return nlsock.Retry(func() (routes []machine.Route, err error) {
		filter := &netlink.Route{LinkIndex: link}
		err = nl.RouteListFilteredIter(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_OIF, func(r netlink.Route) bool {
			if r.Dst == nil || r.Protocol == owned.Protocol {
				return true
			}
			to, _ := netipx.FromStdIPNet(r.Dst)
			via, _ := netipx.FromStdIP(r.Gw)
			if to.Bits() > 0 {
				routes = append(routes, machine.Route{To: to, Via: via})
			}
			return true
		})
		return routes, err
	})
}

// sources finds the default routes that name a source, and those whose link has
// no address of their family. Masquerade knows only the addresses of the link.
func sources(nl *netlink.Handle, f *machine.Facts, addrs []address) (found []machine.Source) {
	for _, g := range f.Gateways {
		link, err := nl.LinkByIndex(g.Link)
		if err != nil {
			continue // gone meanwhile
		}
		source := machine.Source{Link: link.Attrs().Name, Addr: g.Source}
		var held []netip.Addr
		for _, a := range addrs {
			if a.link.Index != g.Link || a.prefix.Addr().Is6() != g.V6 {
				continue
			}
			held = append(held, a.prefix.Addr())
			if !a.prefix.IsSingleIP() {
				source.OnLink = append(source.OnLink, a.prefix.Masked())
			}
		}
		if len(held) == 0 && !source.Addr.IsValid() {
			source.Addr = f.Addr(g.V6)
		}
		known := slices.ContainsFunc(found, func(s machine.Source) bool {
			return s.Link == source.Link && s.Addr.Is6() == g.V6
		})
		// A source of the link's own is left to masquerade, which follows when a lease changes it.
		if source.Addr.IsValid() && !known && !slices.Equal(held, []netip.Addr{source.Addr}) {
			found = append(found, source)
		}
	}
	return found
}

func defaultRouteMTU(nl *netlink.Handle, gateways []machine.Gateway) int {
	for _, g := range gateways {
		if link, err := nl.LinkByIndex(g.Link); err == nil {
			return link.Attrs().MTU
		}
	}
	return ethernetMTU
}

// nameservers reads the resolver's files. With systemd-resolved, the first
// holds only a loopback address and the second the real servers.
func nameservers() []netip.Addr {
	var servers []netip.Addr
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		data, _ := os.ReadFile(path)
		for line := range strings.Lines(string(data)) {
			if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
				if a, err := netip.ParseAddr(words[1]); err == nil && !slices.Contains(servers, a) {
					servers = append(servers, a)
				}
			}
		}
	}
	return servers
}
