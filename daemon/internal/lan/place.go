package lan

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/neighbour"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// Place is a link with subnets that hold some of the addresses.
type Place struct {
	Link    net.Interface
	Subnets []netip.Prefix
	// own is one of this node's addresses there.
	own netip.Addr
}

// Holds reports whether one of the subnets holds an address.
func (p Place) Holds(a netip.Addr) bool {
	return slices.ContainsFunc(p.Subnets, func(s netip.Prefix) bool { return s.Contains(a) })
}

// FindPlaces returns the Ethernet links that have a carrier and a subnet in the ranges, by their index.
// It asks the kernel, since a daemon that starts with no API server has no plan.
func FindPlaces(ranges balancer.Ranges) (places map[int]Place, subnets []netip.Prefix, err error) {
	addrs, err := nlsock.Retry(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, nil, fmt.Errorf("listing addresses: %w", err)
	}
	places = map[int]Place{}
	for _, addr := range addrs {
		own, _ := netipx.FromStdIPNet(addr.IPNet)
		subnet := own.Masked()
		usable := cluster.Usable(own.Addr()) && addr.Flags&unix.IFA_F_TENTATIVE == 0 && !own.IsSingleIP()
		if !usable || !ranges.Overlaps(subnet) || slices.Contains(subnets, subnet) {
			continue
		}
		link, err := net.InterfaceByIndex(addr.LinkIndex)
		if err != nil {
			continue // gone meanwhile
		}
		isEthernet := len(link.HardwareAddr) == len(neighbour.Broadcast)
		if link.Flags&net.FlagRunning == 0 || !isEthernet || owned.IsLink(link.Name) {
			continue
		}
		subnets = append(subnets, subnet)
		found := places[link.Index]
		places[link.Index] = Place{
			Link: *link, Subnets: append(found.Subnets, subnet), own: cmp.Or(found.own, own.Addr()),
		}
	}
	return places, subnets, nil
}

// ChangesPlaces passes over single addresses, of which kube-proxy in IPVS mode adds thousands.
func ChangesPlaces(e kernelwatch.Event) bool {
	if e.Kind == unix.RTM_NEWADDR || e.Kind == unix.RTM_DELADDR {
		bits := e.Body[1]
		return bits != 32 && bits != 128
	}
	return e.Lost() || e.Kind == unix.RTM_NEWLINK || e.Kind == unix.RTM_DELLINK
}
