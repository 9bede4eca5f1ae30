package egress

import (
	"bytes"
	"fmt"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/kernel/device"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/internal/owned"
)

// applyTunnel makes the device as wanted, and returns its index. That is 0 after an error.
func applyTunnel(links device.Links, want model.Tunnel, mac model.MAC) (index int, changed bool, err error) {
	link, err := links.Find(owned.EgressTunnel)
	if err != nil {
		return 0, false, err
	}
	if !isTunnel(link, want, mac) {
		changed = true
		if link, err = createTunnel(links, want, mac); err != nil {
			return 0, changed, fmt.Errorf("creating the VXLAN device %s: %w", owned.EgressTunnel, err)
		}
	}
	configured, err := links.Configure(link, want.MTU, want.Addrs)
	if err != nil {
		return 0, true, err
	}
	return link.Attrs().Index, changed || configured, nil
}

func isTunnel(link netlink.Link, want model.Tunnel, mac model.MAC) bool {
	v, ok := link.(*netlink.Vxlan)
	if !ok {
		return false
	}
	sameEnd := v.Port == int(want.Port) && v.SrcAddr.Equal(want.Source.AsSlice()) && bytes.Equal(v.HardwareAddr, mac[:])
	return sameEnd && v.VxlanId == owned.EgressVNI && !v.Learning && v.Group == nil
}

func createTunnel(links device.Links, want model.Tunnel, mac model.MAC) (netlink.Link, error) {
	if _, err := links.Remove(owned.EgressTunnel); err != nil {
		return nil, err
	}
	v := &netlink.Vxlan{
		LinkAttrs: netlink.NewLinkAttrs(), VxlanId: owned.EgressVNI, Port: int(want.Port),
		SrcAddr: want.Source.AsSlice(), UDPCSum: true,
	}
	v.Name, v.MTU, v.HardwareAddr = owned.EgressTunnel, want.MTU, mac[:]
	if err := links.LinkAdd(v); err != nil {
		return nil, err
	}
	return links.LinkByName(owned.EgressTunnel)
}
