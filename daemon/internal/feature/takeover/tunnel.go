package takeover

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
)

const vxlanOverhead = 50

// tunnel is the network's VXLAN device of one family, as its daemon would make it and accept it again.
type tunnel struct {
	cluster.ForeignEnd
	name     string
	podRange netip.Prefix
	source   netip.Addr
	port     uint16
	// mtu is 0 to follow the link that holds the source.
	mtu int
}

func (r record) port() uint16 { return cmp.Or(r.Settings.Port, r.network.Port) }

// tunnels returns none for the back end host-gw.
func (r record) tunnels(self *cluster.Node) (tunnels []tunnel) {
	for _, podRange := range self.Ranges {
		v6 := podRange.Addr().Is6()
		if end := *r.Own.End(v6); end.VNI != 0 {
			tunnels = append(tunnels, tunnel{
				ForeignEnd: end, podRange: podRange, source: cmp.Or(cluster.OfFamily(r.Sources, v6), end.Public),
				name: r.network.TunnelName(end.VNI, v6), port: r.port(), mtu: r.MTU,
			})
		}
	}
	return tunnels
}

func (t tunnel) v6() bool { return t.podRange.Addr().Is6() }

// addr is the address that the device holds.
func (t tunnel) addr() netip.Addr { return cmp.Or(t.Addr, t.podRange.Addr()) }

// apply keeps a device that is right, so that no packet is lost. It returns the index.
func (t tunnel) apply(links device.Links) (index int, changed bool, err error) {
	link, err := links.Find(t.name)
	if err != nil {
		return 0, false, err
	}
	v, isVXLAN := link.(*netlink.Vxlan)
	if !isVXLAN || v.Port != int(t.port) || ips.Addr(v.SrcAddr) != t.source || !bytes.Equal(v.HardwareAddr, t.MAC[:]) {
		link, err = t.create(links)
		if err != nil {
			return 0, false, fmt.Errorf("creating %s: %w", t.name, err)
		}
		changed = true
	}
	configured, err := links.Configure(link, link.Attrs().MTU, []netip.Addr{t.addr()})
	return link.Attrs().Index, changed || configured, err
}

func (t tunnel) create(links device.Links) (netlink.Link, error) {
	if _, err := links.Remove(t.name); err != nil {
		return nil, err
	}
	v := &netlink.Vxlan{
		LinkAttrs: netlink.NewLinkAttrs(), VxlanId: t.VNI, Port: int(t.port), SrcAddr: t.source.AsSlice(),
	}
	v.Name, v.HardwareAddr = t.name, t.MAC[:]
	parent, err := linkWith(links, t.source)
	if err != nil {
		return nil, err
	}
	if parent != nil && parent.Attrs().RawFlags&unix.IFF_LOOPBACK == 0 {
		// The kernel lowers this to what fits.
		v.VtepDevIndex, v.MTU = parent.Attrs().Index, cmp.Or(t.mtu, parent.Attrs().MTU-vxlanOverhead)
	}
	if err := links.LinkAdd(v); err != nil {
		return nil, err
	}
	return links.LinkByName(t.name)
}

// linkWith returns the link that holds an address, or nil.
func linkWith(links device.Links, addr netip.Addr) (netlink.Link, error) {
	all, err := nlsock.Retry(func() ([]netlink.Addr, error) { return links.AddrList(nil, netlink.FAMILY_ALL) })
	if i := slices.IndexFunc(all, func(a netlink.Addr) bool { return ips.Addr(a.IP) == addr }); i >= 0 {
		return links.LinkByIndex(all[i].LinkIndex)
	}
	return nil, err
}

// applyEntries gives a tunnel exactly the neighbours and endpoints of its peers.
func applyEntries(link int32, peers []foreign.Peer) (writes int, err error) {
	conn, err := rtnl.Open()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	want := map[rtnl.Neighbour]bool{}
	for _, peer := range peers {
		if peer.VNI != 0 {
			want[rtnl.Neighbour{Link: link, MAC: peer.MAC, Addr: peer.Public, Forward: true}] = true
			want[rtnl.Neighbour{Link: link, MAC: peer.MAC, Addr: peer.Hop()}] = true
			want[rtnl.Neighbour{Link: link, MAC: peer.MAC, Addr: plan.ForeignHop(peer.ForeignEnd, peer.Range)}] = true
		}
	}
	var stale []rtnl.Neighbour
	for _, family := range []byte{unix.AF_UNSPEC, unix.AF_BRIDGE} {
		have, err := nlsock.List(conn.Socket, unix.RTM_GETNEIGH, rtnl.NeighbourQuery(family, link), rtnl.ParseNeighbour)
		if err != nil {
			return 0, fmt.Errorf("listing the entries of the other network's tunnel: %w", err)
		}
		for _, entry := range have {
			if entry.Link == link && entry.Addr.IsValid() && !want[entry] {
				stale = append(stale, entry)
			}
			delete(want, entry)
		}
	}
	// One that is stale may have the same key as one that is wanted.
	for _, entry := range stale {
		_ = conn.Neighbour(rtnl.Delete, entry)
	}
	for entry := range want {
		err = errors.Join(err, conn.Neighbour(rtnl.Replace, entry))
	}
	return len(stale) + len(want), err
}

// closeRetiredTunnel sets a device down that cannot be deleted. While it is up, the kernel unwraps any sender's packets
// for it. One with an address is in use by something else.
func closeRetiredTunnel(links device.Links, name string, result *reconcile.Result) error {
	link, err := links.Find(name)
	if link == nil || link.Attrs().Flags&net.FlagUp == 0 {
		return err
	}
	addrs, err := nlsock.Retry(func() ([]netlink.Addr, error) { return links.AddrList(link, netlink.FAMILY_V4) })
	if err != nil || len(addrs) > 0 {
		return err
	}
	if err := links.LinkSetDown(link); err != nil {
		return fmt.Errorf("setting %s down: %w", name, err)
	}
	result.Note(true, "link "+name)
	return nil
}

// tunnelNames returns the names of the node's tunnels, whether they exist or not.
func (r record) tunnelNames() (names []string) {
	for _, v6 := range []bool{false, true} {
		if r.Own != nil && r.Own.End(v6).VNI != 0 {
			names = append(names, r.network.TunnelName(r.Own.End(v6).VNI, v6))
		}
	}
	return names
}

func removeTunnels(r record) (removed []string, err error) {
	for _, name := range r.tunnelNames() {
		link, linkErr := feature.RemoveLink(name)
		removed, err = append(removed, link...), errors.Join(err, linkErr)
	}
	return removed, err
}
