package takeover

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// routedPods are the pods of a network that has a route to each, at one moment.
type routedPods struct {
	network *foreign.Driver
	links   device.Links
	ports   []netlink.Link
	// behind has the port of each address that is routed to one.
	behind map[netip.Addr]netlink.Link
	// metric is that of the network's IPv4 routes to them, and nil if there is none.
	metric *int
}

// readRouted counts a link that is renamed already among the ports, as long as its lease is waiting.
func readRouted(links device.Links, r record) (*routedPods, error) {
	all, err := nlsock.Retry(links.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	p := &routedPods{network: r.network, links: links, behind: map[netip.Addr]netlink.Link{}}
	byIndex := map[int]netlink.Link{}
	for _, link := range all {
		name := link.Attrs().Name
		halfAdopted := slices.ContainsFunc(r.Waiting, func(l foreign.Lease) bool {
			return name == owned.PodLinkPrefix+string(l.Owner().Key())
		})
		if link.Type() == "veth" && (strings.HasPrefix(name, r.Layout.LinkPrefix) || halfAdopted) {
			p.ports, byIndex[link.Attrs().Index] = append(p.ports, link), link
		}
	}
	if len(p.ports) == 0 {
		return p, nil
	}
	routes, err := listRoutes(links)
	for _, route := range routes {
		if port := byIndex[route.LinkIndex]; port != nil && ips.Prefix(route.Dst).IsSingleIP() &&
			route.Protocol != unix.RTPROT_KERNEL {
			p.behind[ips.Prefix(route.Dst).Addr()] = port
			if route.Protocol == unix.RTPROT_BOOT && route.Family == netlink.FAMILY_V4 {
				p.metric = new(route.Priority)
			}
		}
	}
	return p, err
}

// listRoutes returns those of the main table that have a destination.
func listRoutes(links device.Links) ([]netlink.Route, error) {
	routes, err := nlsock.Retry(func() ([]netlink.Route, error) { return links.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	return slices.DeleteFunc(routes, func(route netlink.Route) bool { return route.Dst == nil }), nil
}

func (p *routedPods) all() []netlink.Link { return p.ports }

// locate goes by the routes alone. A link has the name of its pod, which an earlier pod may have had too.
func (p *routedPods) locate(lease foreign.Lease, _ []string) (named, heardOn netlink.Link, mac net.HardwareAddr) {
	port := p.behind[lease.Addrs[0]]
	if slices.ContainsFunc(lease.Addrs, func(a netip.Addr) bool { return p.behind[a] != port }) {
		return nil, nil, nil
	}
	return port, port, nil
}

func (p *routedPods) call(foreign.Lease) {}

func (p *routedPods) prepare(sysctl.Dir) error { return nil }

// gateway allows for a pod that Podway started before a return. It routes through a global address of its veth.
func (p *routedPods) gateway(port netlink.Link, pod netip.Addr) (netip.Addr, error) {
	addrs, err := nlsock.Retry(func() ([]netlink.Addr, error) { return p.links.AddrList(port, netlink.FAMILY_ALL) })
	if err != nil {
		return netip.Addr{}, err
	}
	var global netip.Addr
	for _, held := range addrs {
		addr := ips.Addr(held.IP)
		madeByKernel := addr.Is6() && addr.IsLinkLocalUnicast() && !ips.Prefix(held.IPNet).IsSingleIP()
		if pod.Is6() && madeByKernel {
			return addr, nil
		}
		if addr.Is4() == pod.Is4() && addr.IsGlobalUnicast() {
			global = addr
		}
	}
	if pod.Is4() {
		return cmp.Or(global, p.network.Gateway), nil
	}
	if !global.IsValid() {
		return global, errors.New("it has no link-local address")
	}
	return global, nil
}

// release deletes the network's route to a pod, which has another metric than Podway's.
func (p *routedPods) release(pod found) error {
	for _, addr := range pod.Addrs {
		route := podRoute(pod.port, addr, unix.RTPROT_BOOT)
		if err := p.links.RouteDel(route); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func podRoute(veth netlink.Link, addr netip.Addr, protocol netlink.RouteProtocol) *netlink.Route {
	return &netlink.Route{
		Dst: ips.IPNet(ips.Single(addr)), LinkIndex: veth.Attrs().Index, Scope: netlink.SCOPE_LINK, Protocol: protocol,
	}
}

// addrsOf returns the addresses that are routed to a port.
func (p *routedPods) addrsOf(port netlink.Link) (addrs []netip.Addr) {
	for addr, behind := range p.behind {
		if behind == port {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}
