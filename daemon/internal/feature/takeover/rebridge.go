package takeover

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// oldName is what the network calls a pod's veth.
func (g *Return) oldName(pod attachment.Record) string {
	if pod.Origin != nil {
		return pod.Origin.Link
	}
	if g.record.Layout.Routed() {
		return g.network.Veth(pod.Pod)
	}
	return g.record.Layout.Veth(pod.Owner)
}

// vethOf returns nil for a pod that is gone.
func (g *Return) vethOf(pod attachment.Record) (netlink.Link, error) {
	link, err := g.links.Find(pod.HostLink)
	if link != nil || err != nil {
		return link, err
	}
	return g.links.Find(g.oldName(pod))
}

func (g *Return) eachVeth(
	pods []attachment.Record, doing string, step func(attachment.Record, netlink.Link) error,
) error {
	for _, pod := range pods {
		veth, err := g.vethOf(pod)
		if veth != nil {
			err = step(pod, veth)
		}
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("%s the link of %s: %w", doing, pod.Owner, err)
		}
	}
	return nil
}

// bridgePods is adoption backwards. A pod that Podway started keeps its routes, which all lead to its veth's MAC:
// the bridge takes such frames as its own.
func (g *Return) bridgePods(pods []attachment.Record) error {
	if len(pods) == 0 {
		return nil // the plugin bridge makes it for the first pod
	}
	bridge, err := g.makeBridge(pods)
	if err != nil {
		return fmt.Errorf("making %s: %w", g.record.Layout.Bridge, err)
	}
	err = g.eachVeth(pods, "bridging", func(_ attachment.Record, veth netlink.Link) error {
		if err := g.links.LinkSetMaster(veth, bridge); err != nil {
			return err
		}
		return g.links.LinkSetHairpin(veth, true)
	})
	if err != nil {
		return err
	}
	if err := g.routeToBridge(bridge); err != nil {
		return err
	}
	if err := g.eachVeth(pods, "unrouting", g.unroute); err != nil {
		return err
	}
	if _, err := applyStandIn(nil, nil); err != nil {
		return err
	}
	return g.eachVeth(pods, "restoring", func(pod attachment.Record, veth netlink.Link) error {
		if pod.Origin != nil {
			// Should this fail, the pod asks again once its entries have stopped working.
			_ = advertise(veth.Attrs().Index, bridge.Attrs().HardwareAddr, neighboursOf(pod.Owner, pods))
		}
		if err := g.restoreAddresses(pod, veth); err != nil {
			return err
		}
		return g.restoreNames(pod, veth)
	})
}

func (g *Return) makeBridge(pods []attachment.Record) (netlink.Link, error) {
	name := g.record.Layout.Bridge
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, g.subnet().MTU
	mac := plan.TunnelMAC(g.self.Ranges[0])
	mac[0] = 0x76
	attrs.HardwareAddr = mac[:]
	if recorded, err := net.ParseMAC(g.record.BridgeMAC); err == nil {
		attrs.HardwareAddr = recorded
	}
	err := g.links.LinkAdd(&netlink.Bridge{LinkAttrs: attrs})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	bridge, err := g.links.LinkByName(name)
	if err != nil {
		return nil, err
	}
	if err := loosen(g.links, g.folders.Sysctls, bridge, false); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(pods, func(pod attachment.Record) bool { return len(pod.HostPorts) > 0 }) {
		// As portmap does, for a hostPort on 127.0.0.1.
		if _, err := g.folders.Sysctls.Set("ipv4/conf/"+name+"/route_localnet", "1"); err != nil {
			return nil, err
		}
	}
	if err := g.links.LinkSetUp(bridge); err != nil {
		return nil, err
	}
	for _, r := range g.self.Ranges {
		gateway := ips.IPNet(netip.PrefixFrom(owned.NodeAddr(r), r.Bits()))
		if err := g.links.AddrReplace(bridge, &netlink.Addr{IPNet: gateway, Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, err
		}
	}
	return bridge, nil
}

// routeToBridge waits until the bridge carries packets, and then uncovers its routes to the ranges.
func (g *Return) routeToBridge(bridge netlink.Link) error {
	const patience = 2 * time.Second // the kernel reports a carrier once a second
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		link, err := g.links.LinkByIndex(bridge.Attrs().Index)
		if err != nil {
			return err
		}
		if link.Attrs().OperState == netlink.OperUp {
			break
		}
	}
	for _, r := range g.self.Ranges {
		err := g.links.RouteDel(&netlink.Route{Dst: ips.IPNet(r), Type: unix.RTN_UNREACHABLE, Protocol: owned.Protocol})
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("removing Podway's route to %s: %w", r, err)
		}
	}
	return nil
}

func (g *Return) unroute(pod attachment.Record, veth netlink.Link) error {
	for _, addr := range pod.Addrs {
		err := g.links.RouteDel(&netlink.Route{
			Dst: ips.IPNet(ips.Single(addr)), LinkIndex: veth.Attrs().Index, Scope: netlink.SCOPE_NOWHERE,
		})
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// restoreAddresses removes the addresses that Podway gave a veth, and puts its MAC back.
func (g *Return) restoreAddresses(pod attachment.Record, veth netlink.Link) error {
	addrs, err := nlsock.Retry(func() ([]netlink.Addr, error) { return g.links.AddrList(veth, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		// The node's connections to a routed pod have its gateway as their source, so that stays while the pod does.
		if !ips.Prefix(addr.IPNet).IsSingleIP() || ips.Addr(addr.IP) == g.network.Gateway {
			continue
		}
		if err := g.links.AddrDel(veth, &addr); err != nil {
			return err
		}
	}
	if pod.Origin != nil {
		mac, err := net.ParseMAC(pod.Origin.MAC)
		if err == nil {
			err = g.links.LinkSetHardwareAddr(veth, mac)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreNames is the last step, since its name is what makes a link Podway's.
func (g *Return) restoreNames(pod attachment.Record, veth netlink.Link) error {
	shaper, err := g.links.Find(owned.ShaperPrefix + string(pod.Key()))
	if shaper != nil {
		err = g.rename(shaper, g.record.Layout.Shaper(pod.ContainerID))
	}
	if err != nil {
		return err
	}
	if err := g.links.LinkSetAlias(veth, ""); err != nil {
		return err
	}
	return g.rename(veth, g.oldName(pod))
}

func (g *Return) rename(link netlink.Link, name string) error {
	err := g.links.LinkSetName(link, name)
	if errors.Is(err, unix.EBUSY) { // before Linux 6.2, only a link that is down can be renamed
		err = g.links.LinkSetDown(link)
		if err == nil {
			err = g.links.LinkSetName(link, name)
		}
	}
	return errors.Join(err, g.links.LinkSetUp(link))
}
