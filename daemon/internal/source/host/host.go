// Package host reads the facts about this machine that the plan depends on.
// It changes nothing.
package host

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

type address struct {
	prefix netip.Prefix // with host bits
	link   *netlink.LinkAttrs
	flags  int
}

// Question says what to look for.
type Question struct {
	Self *cluster.Node
	// Uplinks is the value of --iface. The Node's annotation goes before it.
	Uplinks cluster.Uplinks
	// WithRoutes asks for machine.Facts.Routes.
	WithRoutes bool
}

// Inspect finds the uplink: the link that is chosen, else the one that holds the node's InternalIP.
func Inspect(nl *netlink.Handle, q Question) (*machine.Facts, error) {
	self := q.Self
	addrs, err := listAddresses(nl)
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	f := &machine.Facts{DNS: nameservers()}
	f.Gateways, err = listGateways(nl)
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	uplink, chosenBy, err := q.findUplink(addrs)
	if err != nil {
		return nil, err
	}
	f.Underlay, f.MTU = machine.Link{Name: uplink.Name, Index: uplink.Index}, uplink.MTU
	f.V4, f.V6 = pick(addrs, uplink, self, false, chosenBy), pick(addrs, uplink, self, true, chosenBy)
	f.TunnelSource = cmp.Or(f.V4, f.V6)
	for _, a := range addrs {
		if !a.prefix.IsSingleIP() && a.link.Flags&unix.IFF_UP != 0 {
			link := machine.Link{Name: a.link.Name, Index: a.link.Index}
			f.Subnets = append(f.Subnets, machine.Subnet{Prefix: a.prefix.Masked(), Link: link})
		}
		if a.prefix.Addr() == self.Endpoint { // on a VPN's link, say
			f.TunnelSource, f.MTU = self.Endpoint, min(f.MTU, a.link.MTU)
		}
	}
	// A routed fabric keeps the node's address on lo, whose MTU says nothing.
	if uplink.RawFlags&unix.IFF_LOOPBACK != 0 {
		f.MTU = min(f.MTU, defaultRouteMTU(nl, f.Gateways))
	}
	if q.WithRoutes {
		f.Routes, err = listRoutes(nl, uplink.Index)
		if err != nil {
			return nil, fmt.Errorf("listing routes: %w", err)
		}
	}
	f.Sources = sources(nl, f, addrs)
	return f, readRules(nl, self.Ranges, f)
}

// findUplink also returns the entry that chose the link, if one did.
func (q Question) findUplink(addrs []address) (*netlink.LinkAttrs, *cluster.Uplink, error) {
	uplinks, origin := q.Uplinks, "--iface"
	if len(q.Self.Uplinks) > 0 {
		uplinks, origin = q.Self.Uplinks, "the annotation "+owned.IfaceAnnotation
	}
	if len(uplinks) == 0 {
		link, err := holderOfInternalIP(addrs, q.Self)
		return link, nil, err
	}
	for _, entry := range uplinks {
		fitting := slices.DeleteFunc(slices.Clone(addrs), func(a address) bool {
			return !entry.Matches(a.link.Name, a.prefix.Addr())
		})
		if link, err := holderOfInternalIP(fitting, q.Self); err == nil {
			return link, &entry, nil
		}
		if len(fitting) > 0 {
			return fitting[0].link, &entry, nil
		}
	}
	return nil, nil, fmt.Errorf("%s %q: no link that it names has an address", origin, uplinks)
}

func holderOfInternalIP(addrs []address, self *cluster.Node) (*netlink.LinkAttrs, error) {
	if len(self.InternalIPs) == 0 {
		return nil, fmt.Errorf("node %s has no InternalIP; set kubelet's --node-ip, or name the link with --iface",
			self.Name)
	}
	for _, ip := range append([]netip.Addr{cluster.OfFamily(self.InternalIPs, false)}, self.InternalIPs...) {
		if i := slices.IndexFunc(addrs, func(a address) bool { return a.prefix.Addr() == ip }); i >= 0 {
			return addrs[i].link, nil
		}
	}
	return nil, fmt.Errorf("no link of this machine holds the InternalIP %v of node %s; correct kubelet's --node-ip "+
		"or --node-name, or name the link with --iface", self.InternalIPs, self.Name)
}

// pick prefers what the Node says, so that a floating address is never chosen.
func pick(addrs []address, link *netlink.LinkAttrs, self *cluster.Node, v6 bool, chosenBy *cluster.Uplink) netip.Addr {
	byRange := chosenBy != nil && chosenBy.Range.IsValid() && chosenBy.Range.Addr().Is6() == v6
	var candidates []address
	for _, a := range addrs {
		if a.link == link && a.prefix.Addr().Is6() == v6 && (!byRange || chosenBy.Range.Contains(a.prefix.Addr())) {
			candidates = append(candidates, a)
		}
	}
	for _, ip := range append(slices.Clip(self.InternalIPs), self.Underlay(v6)) {
		if slices.ContainsFunc(candidates, func(a address) bool { return a.prefix.Addr() == ip }) {
			return ip
		}
	}
	// IFA_F_SECONDARY is IFA_F_TEMPORARY in IPv6.
	candidates = slices.DeleteFunc(candidates, func(a address) bool {
		return a.flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED) != 0
	})
	if chosenBy == nil || len(candidates) == 0 {
		return netip.Addr{}
	}
	return slices.MinFunc(candidates, func(a, b address) int {
		return cmp.Compare(a.prefix.Bits(), b.prefix.Bits())
	}).prefix.Addr()
}

func listAddresses(nl *netlink.Handle) ([]address, error) {
	all, err := nlsock.Retry(func() ([]netlink.Addr, error) { return nl.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	var addrs []address
	links := map[int]*netlink.LinkAttrs{}
	for _, a := range all {
		prefix, ok := netipx.FromStdIPNet(a.IPNet)
		if !ok || !cluster.Usable(prefix.Addr()) || a.Flags&unix.IFA_F_TENTATIVE != 0 || owned.IsLink(a.Label) {
			continue
		}
		if links[a.LinkIndex] == nil {
			link, err := nl.LinkByIndex(a.LinkIndex)
			if err != nil {
				continue // gone meanwhile
			}
			links[a.LinkIndex] = link.Attrs()
		}
		if link := links[a.LinkIndex]; !owned.IsLink(link.Name) {
			addrs = append(addrs, address{prefix, link, a.Flags})
		}
	}
	return addrs, nil
}
