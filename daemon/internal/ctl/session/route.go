package session

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/internal/owned"
)

// Route is the kernel's choice for a packet that starts on the node.
type Route struct {
	// Error says why the kernel would not send it.
	Error string `json:"error,omitempty"`
	// Match is the route's destination, and Ours says that Podway made it.
	Match  netip.Prefix `json:"match,omitzero"`
	Ours   bool         `json:"ours"`
	Table  int          `json:"table,omitempty"`
	Link   string       `json:"link,omitempty"`
	Via    netip.Addr   `json:"via,omitzero"`
	Source netip.Addr   `json:"source,omitzero"`
}

func (r Route) String() string {
	if r.Error != "" {
		return "no route: " + r.Error
	}
	text := r.Match.String()
	if r.Via.IsValid() {
		text += " via " + r.Via.String()
	}
	return fmt.Sprintf("%s dev %s table %d", text, r.Link, r.Table)
}

func lookup(to netip.Addr) (r Route) {
	chosen, err := netlink.RouteGet(to.AsSlice())
	entries, entryErr := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if err = cmp.Or(err, entryErr); err != nil {
		return Route{Error: err.Error()}
	}
	r.Match, r.Ours, r.Table = netip.PrefixFrom(to, 0).Masked(), entries[0].Protocol == owned.Protocol, entries[0].Table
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
