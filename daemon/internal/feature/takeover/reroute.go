package takeover

import (
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/owned"
)

// routePods is adoption backwards, for a network whose rules are in force for each link that gets its old name.
func (g *Return) routePods(pods []attachment.Record) error {
	sources, err := g.ownSources()
	if err != nil {
		return err
	}
	return g.eachVeth(pods, "restoring", func(pod attachment.Record, veth netlink.Link) error {
		// A pod that Podway started goes on routing through the addresses of its veth.
		if !startedByPodway(pod) {
			if err := g.restoreAddresses(pod, veth); err != nil {
				return err
			}
		}
		if err := g.keepSources(pod, veth, sources); err != nil {
			return err
		}
		if err := g.restoreRoutes(pod, veth); err != nil {
			return err
		}
		if !startedByPodway(pod) {
			mac, _ := net.ParseMAC(pod.Origin.MAC)
			_ = advertise(veth.Attrs().Index, mac, pod.Gateways) // else the pod asks again after some seconds
		}
		return g.restoreNames(pod, veth)
	})
}

// ownSources finds the node's IPv6 connections from the address that Podway gave it, by their other end.
func (g *Return) ownSources() (map[netip.Addr]netip.Addr, error) {
	sources := map[netip.Addr]netip.Addr{}
	podRange, hasIPv6 := plan.RangeOfFamily(g.self.Ranges, true)
	if !hasIPv6 {
		return sources, nil
	}
	holder, err := linkWith(g.links, owned.NodeAddr(podRange))
	if holder == nil { // the network has issued that address to a pod
		return sources, err
	}
	table, err := conntrack.Open()
	if err != nil {
		return nil, err
	}
	defer table.Close()
	return sources, table.Each(func(flow conntrack.Flow) {
		if source := flow.Reply.Dest.Addr(); source == owned.NodeAddr(podRange) {
			sources[flow.Reply.Source.Addr()] = source
		}
	})
}

// keepSources moves such an address to the veth of the pod at the other end. It goes when that pod does.
func (g *Return) keepSources(pod attachment.Record, veth netlink.Link, sources map[netip.Addr]netip.Addr) error {
	source, inUse := sources[cluster.OfFamily(pod.Addrs, true)]
	if !inUse {
		return nil
	}
	const flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	return g.links.AddrReplace(veth, &netlink.Addr{IPNet: ips.IPNet(ips.Single(source)), Flags: flags})
}

// restoreRoutes writes exactly the routes that the network's daemon wants. That daemon would delete any other, and
// with it the pod's conntrack entries.
func (g *Return) restoreRoutes(pod attachment.Record, veth netlink.Link) error {
	for _, addr := range pod.Addrs {
		route := podRoute(veth, addr, unix.RTPROT_BOOT)
		if addr.Is4() {
			route.Priority = *cmp.Or(g.record.PodMetric, &g.network.Metric)
		}
		if err := g.links.RouteReplace(route); err != nil {
			return err
		}
		if err := g.links.RouteDel(podRoute(veth, addr, owned.Protocol)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
