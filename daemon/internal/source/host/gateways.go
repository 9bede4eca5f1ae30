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
					gateways = append(gateways, machine.Gateway{
						Addr: addr, Link: hop.LinkIndex, V6: family == netlink.FAMILY_V6,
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
