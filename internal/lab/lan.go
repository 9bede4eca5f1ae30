package lab

import (
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
)

// LAN is a switch: the bridge "br0" in a namespace of its own.
type LAN struct {
	*Host
	ports int
}

// NewLAN returns a switch with nothing plugged in.
func NewLAN(t T, name string) *LAN {
	t.Helper()
	l := &LAN{Host: NewHost(t, name)}
	l.Sysctl("ipv6/conf/default/disable_ipv6", "1")
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = "br0"
	Must(t, "creating a bridge", l.Netlink.LinkAdd(bridge))
	Must(t, "raising the bridge", l.Netlink.LinkSetUp(bridge))
	for _, key := range []string{"iptables", "ip6tables"} {
		// Absent unless br_netfilter is loaded.
		_ = l.Do(func() error { return os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-"+key, []byte("0"), 0) })
	}
	return l
}

// Plug gives a host a link to the switch, and returns the name of the switch's port.
func (l *LAN) Plug(h *Host, link string, addrs ...netip.Prefix) (port string) {
	l.t.Helper()
	l.ports++
	port = fmt.Sprint("port", l.ports)
	Cable(l.Host, port, h, link)
	Must(l.t, "joining the bridge", l.Netlink.LinkSetMaster(l.Link(port), l.Link("br0")))
	for _, addr := range addrs {
		h.AddAddr(link, addr)
	}
	return port
}

// Cable joins two hosts with a veth pair, and returns when it carries packets.
func Cable(a *Host, aLink string, b *Host, bLink string) {
	a.t.Helper()
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = aLink, bLink, netlink.NsFd(b.ns)
	Must(a.t, "creating a veth", a.Netlink.LinkAdd(veth))
	ends := []struct {
		host *Host
		link string
	}{{a, aLink}, {b, bLink}}
	for _, end := range ends {
		// A router cannot solicit neighbours while its link-local address is tentative.
		end.host.Sysctl("ipv6/conf/"+end.link+"/accept_dad", "0")
		Must(a.t, "raising "+end.link, end.host.Netlink.LinkSetUp(end.host.Link(end.link)))
	}
	for _, end := range ends {
		Eventually(a.t, end.link+" is up", func() error {
			if state := end.host.Link(end.link).Attrs().OperState; state != netlink.OperUp {
				return fmt.Errorf("it is %s", state)
			}
			return nil
		})
	}
}
