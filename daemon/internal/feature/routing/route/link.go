package route

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// Tunnel is the VXLAN device. It is bound to no link, so that it outlives one.
type Tunnel struct {
	Source netip.Addr
	Port   uint16
	MAC    MAC
	MTU    int
	Addrs  []netip.Addr
}

// ErrNoVXLAN is the cause when the kernel has no such device.
var ErrNoVXLAN = errors.New("the kernel has no VXLAN")

// Devices keeps Podway's own links.
type Devices struct {
	Netlink *netlink.Handle
	Sysctls *host.Sysctls
}

// Find returns a link, or nil.
func (d Devices) Find(name string) (netlink.Link, error) {
	link, err := d.Netlink.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	return link, err
}

// Remove deletes a link and reports whether it was there.
func (d Devices) Remove(name string) (changed bool, err error) {
	link, err := d.Find(name)
	if link == nil {
		return false, err
	}
	if err := d.Netlink.LinkDel(link); err != nil {
		return false, fmt.Errorf("deleting %s: %w", name, err)
	}
	return true, nil
}

// ApplyTunnel makes the tunnel as wanted, and returns its index.
func (d Devices) ApplyTunnel(want Tunnel) (index int32, changed bool, err error) {
	link, err := d.Find(owned.Tunnel)
	if err != nil {
		return 0, false, err
	}
	if !want.matches(link) {
		if link, err = d.createTunnel(want); err != nil {
			return 0, false, err
		}
		changed = true
	}
	if !bytes.Equal(link.Attrs().HardwareAddr, want.MAC[:]) {
		if err := d.Netlink.LinkSetHardwareAddr(link, want.MAC[:]); err != nil {
			return 0, false, fmt.Errorf("setting the MAC of %s: %w", owned.Tunnel, err)
		}
		changed = true
	}
	configured, err := d.Configure(link, want.MTU, want.Addrs)
	if errors.Is(err, unix.EADDRINUSE) {
		err = fmt.Errorf("another program holds UDP port %d; stop it, or choose another --vxlan-port on every node",
			want.Port)
	}
	if err != nil {
		return 0, false, err
	}
	return int32(link.Attrs().Index), changed || configured, nil
}

// matches compares what cannot be changed on a live device.
func (t Tunnel) matches(link netlink.Link) bool {
	v, ok := link.(*netlink.Vxlan)
	return ok && v.VxlanId == owned.VNI && v.Port == int(t.Port) && v.SrcAddr.Equal(t.Source.AsSlice()) &&
		!v.Learning && v.Group == nil
}

func (d Devices) createTunnel(want Tunnel) (netlink.Link, error) {
	if _, err := d.Remove(owned.Tunnel); err != nil {
		return nil, err
	}
	v := &netlink.Vxlan{
		LinkAttrs: netlink.NewLinkAttrs(), VxlanId: owned.VNI, Port: int(want.Port), SrcAddr: want.Source.AsSlice(),
		UDPCSum: true, // lets a NIC's receive offload merge tunnel packets
	}
	// The MAC is given at creation, so that udev leaves it alone.
	v.Name, v.MTU, v.HardwareAddr = owned.Tunnel, want.MTU, want.MAC[:]
	err := d.Netlink.LinkAdd(v)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, fmt.Errorf("%w: load the module with \"modprobe vxlan\" (Ubuntu on a Raspberry Pi has it in "+
			"linux-modules-extra-raspi)", ErrNoVXLAN)
	}
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", owned.Tunnel, err)
	}
	return d.Netlink.LinkByName(owned.Tunnel)
}

// Configure gives one of Podway's links its MTU, settings and exactly these addresses, and raises it.
func (d Devices) Configure(link netlink.Link, mtu int, addrs []netip.Addr) (changed bool, err error) {
	attrs := link.Attrs()
	do := func(step error) { changed, err = true, errors.Join(err, step) }
	if attrs.MTU != mtu {
		do(d.Netlink.LinkSetMTU(link, mtu))
	}
	settings := map[string]string{"ipv4/conf/%s/rp_filter": "2", "ipv6/conf/%s/accept_ra": "0"}
	if slices.ContainsFunc(addrs, netip.Addr.Is6) {
		settings["ipv6/conf/%s/disable_ipv6"] = "0"
	}
	if slices.ContainsFunc(addrs, netip.Addr.Is4) {
		settings["ipv4/conf/%s/forwarding"] = "1"
	}
	if attrs.Flags&net.FlagUp == 0 {
		settings["ipv6/conf/%s/addr_gen_mode"] = "1" // no link-local address, and none of its chatter
	}
	for key, value := range settings {
		err = errors.Join(err, d.Sysctls.SetOwn(fmt.Sprintf(key, attrs.Name), value))
	}
	if attrs.Flags&net.FlagUp == 0 {
		do(d.Netlink.LinkSetUp(link))
	}
	missing := slices.Clone(addrs)
	have, listErr := nlsock.Retry(func() ([]netlink.Addr, error) {
		return d.Netlink.AddrList(link, netlink.FAMILY_ALL)
	})
	for _, a := range have {
		p, _ := netipx.FromStdIPNet(a.IPNet)
		if i := slices.Index(missing, p.Addr()); i >= 0 && p.IsSingleIP() {
			missing = slices.Delete(missing, i, i+1)
		} else if !p.Addr().IsLinkLocalUnicast() {
			do(d.Netlink.AddrDel(link, &a))
		}
	}
	for _, a := range missing {
		do(d.Netlink.AddrReplace(link, &netlink.Addr{
			IPNet: netipx.AddrIPNet(a), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
		}))
	}
	if err = errors.Join(err, listErr); err != nil {
		return changed, fmt.Errorf("setting up %s: %w", attrs.Name, err)
	}
	return changed, nil
}
