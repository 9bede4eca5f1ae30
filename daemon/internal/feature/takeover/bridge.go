package takeover

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/netconf"
)

// bridge is the other network's bridge, and what it knows of its pods, at one moment.
type bridge struct {
	netlink.Link
	links  device.Links
	ports  []netlink.Link
	ranges []netip.Prefix
	// macs has the pods' addresses that the node has resolved, and behind has the port of each MAC.
	macs   map[netip.Addr]net.HardwareAddr
	behind map[string]netlink.Link
}

// readBridge returns nil if there is none.
func readBridge(links device.Links, r record) (*bridge, error) {
	link, err := links.Find(r.Layout.Bridge)
	if link == nil {
		return nil, err
	}
	b := &bridge{
		Link: link, links: links, ranges: r.Ranges,
		macs: map[netip.Addr]net.HardwareAddr{}, behind: map[string]netlink.Link{},
	}
	all, err := nlsock.Retry(links.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	b.ports = slices.DeleteFunc(all, func(l netlink.Link) bool { return l.Attrs().MasterIndex != link.Attrs().Index })
	neighbours, err := listNeighbours(links, link.Attrs().Index, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	for _, n := range neighbours {
		if len(n.HardwareAddr) > 0 && n.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) == 0 {
			b.macs[ips.Addr(n.IP)] = n.HardwareAddr
		}
	}
	learnt, err := listNeighbours(links, 0, unix.AF_BRIDGE)
	for _, entry := range learnt {
		i := slices.IndexFunc(b.ports, func(port netlink.Link) bool { return port.Attrs().Index == entry.LinkIndex })
		if i >= 0 && entry.State&netlink.NUD_PERMANENT == 0 {
			b.behind[entry.HardwareAddr.String()] = b.ports[i]
		}
	}
	return b, err
}

func listNeighbours(links device.Links, index, family int) ([]netlink.Neigh, error) {
	list, err := nlsock.Retry(func() ([]netlink.Neigh, error) { return links.NeighList(index, family) })
	if err != nil {
		return nil, fmt.Errorf("listing neighbours: %w", err)
	}
	return list, nil
}

func (b *bridge) all() []netlink.Link { return b.ports }

func (b *bridge) locate(lease foreign.Lease, names []string) (named, heardOn netlink.Link, mac net.HardwareAddr) {
	named = linkNamed(b.ports, names...)
	for _, addr := range lease.Addrs {
		if port := b.behind[b.macs[addr].String()]; port != nil {
			return named, port, b.macs[addr]
		}
	}
	return named, nil, nil
}

func (b *bridge) prepare(sysctls sysctl.Dir) error { return loosen(b.links, sysctls, b.Link, true) }

func (b *bridge) gateway(_ netlink.Link, pod netip.Addr) (netip.Addr, error) {
	return foreign.Gateway(b.ranges, pod), nil
}

func (b *bridge) release(pod found) error { return pod.LeaveBridge(pod.port) }

// call has the kernel ask for a lease's addresses, so that a later reading has heard the pod if it runs.
func (b *bridge) call(lease foreign.Lease) {
	for _, addr := range lease.Addrs {
		entry := &netlink.Neigh{LinkIndex: b.Attrs().Index, IP: addr.AsSlice(), Flags: netlink.NTF_USE}
		_ = b.links.NeighDel(entry) // the kernel would trust an old one for some seconds
		_ = b.links.NeighSet(entry)
	}
}

// loosen prepares the bridge for the time in which some pods are routed through their own veth.
func loosen(links device.Links, sysctls sysctl.Dir, bridge netlink.Link, proxy bool) error {
	// A MAC that was never set follows those of the ports, and the pods have it cached.
	if err := links.LinkSetHardwareAddr(bridge, bridge.Attrs().HardwareAddr); err != nil {
		return fmt.Errorf("fixing the MAC of %s: %w", bridge.Attrs().Name, err)
	}
	settings := map[string]string{"ipv4/conf/%s/rp_filter": "2", "ipv6/conf/%s/accept_dad": "0"}
	if proxy {
		settings["ipv4/conf/%s/proxy_arp"], settings["ipv4/neigh/%s/proxy_delay"] = "1", "0"
	}
	for key, value := range settings {
		if _, err := sysctls.Set(fmt.Sprintf(key, bridge.Attrs().Name), value); err != nil {
			return err
		}
	}
	return nil
}

// readBandwidth returns the limits that the plugin bandwidth, or Podway, has put on a veth.
func readBandwidth(links device.Links, veth netlink.Link) (limits netconf.Bandwidth, err error) {
	limit := func(link netlink.Link) (netconf.Limit, error) {
		qdiscs, err := nlsock.Retry(func() ([]netlink.Qdisc, error) { return links.QdiscList(link) })
		for _, qdisc := range qdiscs {
			if bucket, ok := qdisc.(*netlink.Tbf); ok {
				return netconf.Limit{Rate: 8 * bucket.Rate}, nil
			}
		}
		return netconf.Limit{}, err
	}
	limits.Ingress, err = limit(veth)
	if err != nil {
		return limits, err
	}
	filters, err := redirects(links, veth)
	if len(filters) == 0 {
		return limits, err
	}
	limits.Egress, err = limit(&netlink.Ifb{LinkAttrs: netlink.LinkAttrs{Index: filters[0].RedirIndex}})
	return limits, err
}

// redirects returns the filters that lead what a pod sends through a shaper.
func redirects(links device.Links, veth netlink.Link) (found []*netlink.U32, err error) {
	filters, err := nlsock.Retry(func() ([]netlink.Filter, error) {
		return links.FilterList(veth, netlink.HANDLE_MIN_INGRESS)
	})
	for _, filter := range filters {
		if u32, ok := filter.(*netlink.U32); ok && u32.RedirIndex != 0 {
			found = append(found, u32)
		}
	}
	return found, err
}

// dropShaper removes the shaper of the plugin bandwidth, once Podway's stands behind it.
func dropShaper(links device.Links, veth netlink.Link, name string) error {
	shaper, err := links.Find(name)
	if shaper == nil {
		return err
	}
	filters, err := redirects(links, veth)
	if err != nil {
		return err
	}
	for _, filter := range filters {
		if filter.RedirIndex != shaper.Attrs().Index {
			continue
		}
		filter.Handle = 0 // the whole priority
		if err := links.FilterDel(&netlink.U32{FilterAttrs: filter.FilterAttrs}); err != nil {
			return fmt.Errorf("removing the filter that leads to %s: %w", name, err)
		}
	}
	return links.LinkDel(shaper)
}
