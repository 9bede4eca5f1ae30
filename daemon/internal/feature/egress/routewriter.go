package egress

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// routeWriter keeps the rules and routes of owned.EgressProtocol, and the entries on the tunnel.
type routeWriter struct {
	links     device.Links
	deletions ownDeletions
}

// apply compares with the kernel.
func (w *routeWriter) apply(want routing) (written bool, err error) {
	have, err := w.read(want.tunnel)
	if err != nil {
		return false, fmt.Errorf("reading the routes for egress addresses: %w", err)
	}
	return w.change(have, want)
}

// change adds a pod's new rule before it removes the old one, and a table's routes before any rule leads there.
func (w *routeWriter) change(have, want routing) (written bool, err error) {
	links, tunnel := w.links, want.tunnel
	var c changes
	eachMissing(&c, have.neighbours, want.neighbours, func(n neighbour) error {
		return w.deletions.make(func() error { return links.NeighDel(n.on(tunnel)) })
	})
	eachMissing(&c, want.neighbours, have.neighbours, func(n neighbour) error {
		if n.endpoint { // the kernel does not replace the endpoint of a multicast MAC
			return links.NeighAppend(n.on(tunnel))
		}
		return links.NeighSet(n.on(tunnel))
	})
	eachMissing(&c, want.routes, have.routes, func(r route) error { return links.RouteReplace(r.on(tunnel)) })
	eachMissing(&c, want.rules, have.rules, func(r rule) error { return links.RuleAdd(r.netlink()) })
	eachMissing(&c, have.rules, want.rules, func(r rule) error {
		return w.deletions.make(func() error { return links.RuleDel(r.netlink()) })
	})
	eachMissing(&c, have.routes, want.routes, func(r route) error {
		return w.deletions.make(func() error { return links.RouteDel(r.on(tunnel)) })
	})
	if c.err != nil {
		return c.made, fmt.Errorf("writing the routes for egress addresses: %w", c.err)
	}
	return c.made, nil
}

// changes keeps the first error, so that one bad entry stops no other.
type changes struct {
	made bool
	err  error
}

// eachMissing calls change for each entry that is not among the others.
func eachMissing[T comparable](c *changes, entries, others map[T]bool, change func(T) error) {
	for entry := range entries {
		if others[entry] {
			continue
		}
		c.made = true
		err := change(entry)
		alreadyGone := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)
		if c.err == nil && !alreadyGone {
			c.err = err
		}
	}
}

func (w *routeWriter) read(tunnel int) (routing, error) {
	have := newRouting(tunnel)
	for _, f := range nft.Families {
		if err := w.readFamily(have, f); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
			return have, err
		}
	}
	if tunnel == 0 {
		return have, nil
	}
	for _, family := range []int{unix.AF_UNSPEC, unix.AF_BRIDGE} {
		entries, err := nlsock.Retry(func() ([]netlink.Neigh, error) { return w.links.NeighList(tunnel, family) })
		if err != nil {
			return have, err
		}
		for _, n := range entries {
			addr, ok := netipx.FromStdIP(n.IP)
			if ok && n.State&netlink.NUD_PERMANENT != 0 && len(n.HardwareAddr) == len(model.MAC{}) {
				have.neighbours[neighbour{addr, model.MAC(n.HardwareAddr), family == unix.AF_BRIDGE}] = true
			}
		}
	}
	return have, nil
}

func (w *routeWriter) readFamily(have routing, f nft.Family) error {
	rules, err := nlsock.Retry(func() ([]netlink.Rule, error) { return w.links.RuleList(int(f)) })
	if err != nil {
		return err
	}
	for _, r := range rules {
		if r.Protocol == owned.EgressProtocol && r.Family == int(f) {
			have.rules[rule{f, r.Priority, r.IifName, r.Table}] = true
		}
	}
	routes, err := nlsock.Retry(func() ([]netlink.Route, error) {
		return w.links.RouteListFiltered(int(f), &netlink.Route{Protocol: owned.EgressProtocol},
			netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	})
	for _, r := range routes {
		ours := r.Table == owned.EgressReturnTable || r.Table&^(model.MostNumbers-1) == owned.EgressTableBase
		if !ours {
			continue
		}
		bits, _ := r.Dst.Mask.Size()
		to, _ := netipx.FromStdIP(r.Dst.IP)
		via, _ := netipx.FromStdIP(r.Gw)
		have.routes[route{r.Table, r.Priority, netip.PrefixFrom(to, bits), via}] = true
	}
	return err
}

func (r rule) netlink() *netlink.Rule {
	n := netlink.NewRule()
	n.Family, n.Protocol = int(r.family), owned.EgressProtocol
	n.Priority, n.IifName, n.Table = r.priority, r.link, r.table
	switch r.priority {
	case owned.RuleEgressReturn:
		n.Mark, n.Mask = owned.MarkEgressReturn, new(uint32(owned.MarkEgressReturn))
	case owned.RuleEgressPass:
		n.Mark, n.Mask, n.Goto = owned.MarkEgressPass, new(uint32(owned.MarkEgressPass)), owned.RuleEgressEnd
	case owned.RuleEgressEnd:
		n.Type = unix.FR_ACT_NOP
	}
	return n
}

func (r route) on(tunnel int) *netlink.Route {
	n := &netlink.Route{
		Dst: netipx.PrefixIPNet(r.to), Table: r.table, Priority: r.metric, Protocol: owned.EgressProtocol,
	}
	if !r.via.IsValid() {
		n.Type = unix.RTN_BLACKHOLE
		return n
	}
	n.Gw, n.LinkIndex = r.via.AsSlice(), tunnel
	if r.via.Is4() && tunnel != 0 {
		n.Flags = unix.RTNH_F_ONLINK
	}
	return n
}

func (n neighbour) on(tunnel int) *netlink.Neigh {
	entry := &netlink.Neigh{
		LinkIndex: tunnel, IP: n.addr.AsSlice(), HardwareAddr: n.mac[:], State: netlink.NUD_PERMANENT,
	}
	if n.endpoint {
		entry.Family, entry.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
	}
	return entry
}
