package fastpath

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// links is what a Desired comes to in the kernel.
type links struct {
	uplink, tunnel, egressTunnel int // 0 if not used

	veths map[netip.Addr]int
	pods  int
	slots map[int]slot
	// skipped says which flows are not carried for want of the uplink or the tunnel, and why.
	skipped []string
}

// What is lost with each link.
const (
	uplinkLost = "direct flows between nodes and flows that leave the cluster take the normal path"
	tunnelLost = "tunnelled flows take the normal path"
	egressLost = "flows through the holder of an egress address take the normal path"
)

// survey picks the links that may be used. The programs run before a link's
// tc filters and deliver to a pod without passing its veth's queue, so they
// must keep off links that have those: a bandwidth limit is made of them.
func survey(h *netlink.Handle, want Desired, routeMTUs map[int]int) (links, error) {
	slots, queued, err := readQdiscs(h)
	if err != nil {
		return links{}, err
	}
	tcx := hasTCX()
	found := links{veths: map[netip.Addr]int{}, slots: slots}
	usable := func(name, lost string) (int, error) {
		skip := func(why string) { found.skipped = append(found.skipped, lost+", because "+name+" "+why) }
		if name == "" {
			return 0, nil
		}
		l, err := h.LinkByName(name)
		switch {
		case errors.As(err, new(netlink.LinkNotFoundError)):
		case err != nil:
			return 0, fmt.Errorf("finding %s: %w", name, err)
		case l.Attrs().EncapType != "ether":
			skip("is not an Ethernet link")
		case l.Type() == "bridge": // br_netfilter runs a part of netfilter before the program would
			skip("is a bridge")
		case slots[l.Attrs().Index].foreign || tcx && slots[l.Attrs().Index].clsact:
			skip("has an ingress or clsact qdisc")
		case cmp.Or(routeMTUs[l.Attrs().Index], l.Attrs().MTU) < l.Attrs().MTU:
			skip(`has a route with a smaller "mtu" that is not "mtu lock"`)
		default:
			return l.Attrs().Index, nil
		}
		return 0, nil
	}
	if found.uplink, err = usable(want.Uplink, uplinkLost); err != nil {
		return links{}, err
	}
	if found.tunnel, err = usable(want.Tunnel, tunnelLost); err != nil {
		return links{}, err
	}
	if found.egressTunnel, err = usable(want.EgressTunnel, egressLost); err != nil {
		return links{}, err
	}

	// An ioctl for each name costs far less than a dump of the links.
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return links{}, err
	}
	defer unix.Close(socket)
	for _, pod := range want.Pods {
		request, err := unix.NewIfreq(pod.Veth)
		if err == nil {
			err = unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
		}
		if errors.Is(err, unix.ENODEV) {
			continue
		} else if err != nil {
			return links{}, fmt.Errorf("finding %q: %w", pod.Veth, err)
		}
		index := int(request.Uint32())
		if slot := slots[index]; !slot.foreign && !queued[index] && (tcx || slot.clsact) {
			found.pods++
			for _, addr := range pod.Addrs {
				found.veths[addr] = index
			}
		}
	}
	return found, nil
}

// unlockedMTUs returns, for each link, the smallest MTU that an IPv4 route sets
// without locking it. The kernel forwards by such an MTU, but hides it from eBPF.
func unlockedMTUs(h *netlink.Handle) (map[int]int, error) {
	return nlsock.Retry(func() (map[int]int, error) {
		mtus := map[int]int{}
		allTables := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
		return mtus, h.RouteListFilteredIter(netlink.FAMILY_V4, allTables, netlink.RT_FILTER_TABLE,
			func(r netlink.Route) bool {
				if r.MTU > 0 && !r.MTULock {
					for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{LinkIndex: r.LinkIndex}) {
						mtus[hop.LinkIndex] = min(r.MTU, cmp.Or(mtus[hop.LinkIndex], r.MTU))
					}
				}
				return true
			})
	})
}
