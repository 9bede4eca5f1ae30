package bgp

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// nextHop is where a router sends a route's traffic. linkLocal is set only on a session with a link-local router.
type nextHop struct{ addr, linkLocal netip.Addr }

// nextHops are by whether the route is IPv6.
type nextHops map[bool]nextHop

// findNextHops uses the session's own address for its family. For the other family it uses an address on the
// session's link, since a router that is on that link accepts no other. Failing that, it is the uplink's address.
func (c *conn) findNextHops(h *host) (nextHops, error) {
	var local netip.Addr
	if addr, ok := c.tcp.LocalAddr().(*net.TCPAddr); ok {
		local = addr.AddrPort().Addr().Unmap().WithZone("")
	}
	onLink, err := addressesBeside(local, c.Peer.Addr)
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	pick := func(v6 bool, uplink netip.Addr) netip.Addr {
		i := slices.IndexFunc(onLink, func(a netip.Addr) bool { return a.Is6() == v6 })
		switch {
		case slices.Contains(onLink, uplink):
			return uplink
		case i >= 0:
			return onLink[i]
		}
		return netip.Addr{}
	}
	hops := nextHops{false: {addr: cmp.Or(pick(false, h.V4), h.V4)}, true: {addr: cmp.Or(pick(true, h.V6), h.V6)}}
	hops[local.Is6()] = nextHop{addr: local}
	if local.Is6() && local.IsLinkLocalUnicast() {
		hops[true] = nextHop{addr: cmp.Or(pick(true, h.V6), local), linkLocal: local}
	}
	return hops, nil
}

// addressesBeside returns the lasting, global addresses of the link that a session runs on, single ones last, since
// those may be floating addresses. It returns none if the router is not on that link.
func addressesBeside(local, router netip.Addr) (addrs []netip.Addr, err error) {
	all, err := nlsock.Retry(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	link := 0
	if zone, err := net.InterfaceByName(router.Zone()); err == nil {
		link = zone.Index
	}
	for _, a := range all {
		own, _ := netipx.FromStdIPNet(a.IPNet)
		if link == 0 && own.Addr() == local && own.Contains(router) {
			link = a.LinkIndex
		}
	}
	var single []netip.Addr
	for _, a := range all {
		own, _ := netipx.FromStdIPNet(a.IPNet)
		// IFA_F_SECONDARY is IFA_F_TEMPORARY in IPv6.
		passing := a.Flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED|unix.IFA_F_TENTATIVE) != 0
		switch {
		case a.LinkIndex != link || passing || !own.Addr().IsGlobalUnicast():
		case own.IsSingleIP():
			single = append(single, own.Addr())
		default:
			addrs = append(addrs, own.Addr())
		}
	}
	return append(addrs, single...), nil
}
