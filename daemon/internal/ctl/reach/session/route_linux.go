package session

import (
	"cmp"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/internal/owned"
)

func lookup(to netip.Addr) (r Route) {
	chosen, err := netlink.RouteGet(to.AsSlice())
	entries, entryErr := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if err := cmp.Or(err, entryErr); err != nil {
		return Route{Error: err.Error()}
	}
	r.Match = netip.PrefixFrom(to, 0).Masked()
	r.Ours = entries[0].Protocol == owned.Protocol
	r.Table = entries[0].Table
	if dst := entries[0].Dst; dst != nil {
		r.Match, _ = netipx.FromStdIPNet(dst)
	}
	r.Via, _ = netipx.FromStdIP(chosen[0].Gw)
	r.Source, _ = netipx.FromStdIP(chosen[0].Src)
	if link, err := netlink.LinkByIndex(chosen[0].LinkIndex); err == nil {
		r.Link = link.Attrs().Name
	}
	return r
}
