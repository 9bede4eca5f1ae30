package services

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// From linux/ip_vs.h.
const (
	ipvsDeleteService, ipvsGetService = 3, 4
	ipvsAttrService                   = 1
	ipvsFamily, ipvsAddr, ipvsPort    = 1, 3, 4
)

// Kubernetes' default range of NodePorts.
const firstNodePort, lastNodePort = 30000, 32767

func findIPVS() []leftover {
	link, err := netlink.LinkByName(machine.IPVSLink)
	if err != nil {
		return nil
	}
	return []leftover{{name: "link " + machine.IPVSLink + " and its virtual servers", remove: func() error {
		if err := removeVirtualServers(link); err != nil {
			return err
		}
		_, err := feature.RemoveLink(machine.IPVSLink)
		return err
	}}}
}

// removeVirtualServers spares those of other programs, such as keepalived: kube-proxy's are on its link, or NodePorts.
func removeVirtualServers(link netlink.Link) error {
	family, err := netlink.GenlFamilyGet("IPVS")
	if err != nil {
		return nil // a kernel without IPVS has none
	}
	addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	onLink := map[netip.Addr]bool{}
	for _, a := range addrs {
		addr, _ := netipx.FromStdIP(a.IP)
		onLink[addr] = true
	}
	socket, err := nlsock.Open(unix.NETLINK_GENERIC)
	if err != nil {
		return err
	}
	defer socket.Close()
	header := func(command byte) nlsock.Attributes { return nlsock.Attributes{command, 1, 0, 0} }
	requests, err := nlsock.List(socket, family.ID, header(ipvsGetService), func(m []byte) (nlsock.Attributes, bool) {
		server := nlsock.Attributes(m[unix.GENL_HDRLEN:]).Get(ipvsAttrService)
		addr, port := server.Get(ipvsAddr), server.Get(ipvsPort).BigUint16()
		if len(addr) > 4 && binary.NativeEndian.Uint16(server.Get(ipvsFamily)) == unix.AF_INET {
			addr = addr[:4]
		}
		return header(ipvsDeleteService).AddNested(ipvsAttrService, server),
			onLink[addr.Addr()] || port >= firstNodePort && port <= lastNodePort
	})
	if err != nil {
		return err
	}
	for _, request := range requests {
		if err := socket.Do(nlsock.Message{Kind: family.ID, Body: request}); err != nil {
			return err
		}
	}
	return nil
}
