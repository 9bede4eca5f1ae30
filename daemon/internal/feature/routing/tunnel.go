package routing

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/internal/owned"
)

// tunnel is the VXLAN device. It is bound to no link, so that it outlives one.
type tunnel struct {
	source netip.Addr
	port   uint16
	mac    [6]byte
	mtu    int
	addrs  []netip.Addr
}

// apply makes the device as wanted, and returns its index.
func (t tunnel) apply(links device.Links) (index int32, changed bool, err error) {
	link, err := links.Find(owned.Tunnel)
	if err != nil {
		return 0, false, err
	}
	if !t.matches(link) {
		link, err = t.create(links)
		if err != nil {
			return 0, false, err
		}
		changed = true
	}
	if !bytes.Equal(link.Attrs().HardwareAddr, t.mac[:]) {
		if err := links.LinkSetHardwareAddr(link, t.mac[:]); err != nil {
			return 0, false, fmt.Errorf("setting the MAC of %s: %w", owned.Tunnel, err)
		}
		changed = true
	}
	configured, err := links.Configure(link, t.mtu, t.addrs)
	if errors.Is(err, unix.EADDRINUSE) {
		return 0, false, t.portInUse()
	}
	if err != nil {
		return 0, false, err
	}
	return int32(link.Attrs().Index), changed || configured, nil
}

func (t tunnel) portInUse() error {
	return fmt.Errorf("another program holds UDP port %d; stop it, or choose another --vxlan-port on every node",
		t.port)
}

// matches compares what cannot be changed on a live device.
func (t tunnel) matches(link netlink.Link) bool {
	v, ok := link.(*netlink.Vxlan)
	if !ok {
		return false
	}
	sameEnd := v.Port == int(t.port) && v.SrcAddr.Equal(t.source.AsSlice())
	return sameEnd && v.VxlanId == owned.VNI && !v.Learning && v.Group == nil
}

func (t tunnel) create(links device.Links) (netlink.Link, error) {
	if _, err := links.Remove(owned.Tunnel); err != nil {
		return nil, err
	}
	v := &netlink.Vxlan{
		LinkAttrs: netlink.NewLinkAttrs(), VxlanId: owned.VNI, Port: int(t.port), SrcAddr: t.source.AsSlice(),
		UDPCSum: true, // lets a NIC's receive offload merge tunnel packets
	}
	v.Name, v.MTU = owned.Tunnel, t.mtu
	v.HardwareAddr = t.mac[:] // given at creation, so that udev leaves it alone
	err := links.LinkAdd(v)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, errors.New("the kernel has no VXLAN: load the module with \"modprobe vxlan\" " +
			"(Ubuntu on a Raspberry Pi has it in linux-modules-extra-raspi)")
	}
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", owned.Tunnel, err)
	}
	return links.LinkByName(owned.Tunnel)
}
