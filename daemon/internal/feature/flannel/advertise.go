package flannel

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Neighbour discovery, from RFC 4861.
const (
	solicitation, advertisement = 135, 136
	// The flags of an advertisement.
	fromRouter, solicited, override = 0x80, 0x40, 0x20
	targetMACOption                 = 2
)

// advertise tells the pod behind a link that some addresses now have this MAC. It updates only the entries it has.
func advertise(link int, mac net.HardwareAddr, addrs []netip.Addr) error {
	v4 := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.Is6)
	v6 := slices.DeleteFunc(slices.Clone(addrs), netip.Addr.Is4)
	return errors.Join(advertiseIPv4(link, mac, v4), advertiseIPv6(link, mac, v6))
}

func advertiseIPv4(link int, mac net.HardwareAddr, addrs []netip.Addr) error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Closing a packet socket waits for the kernel's grace period.
	defer func() { go unix.Close(socket) }()
	everyone := &unix.SockaddrLinklayer{
		Ifindex: link, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
	}
	request := []byte{0, 1, 8, 0, 6, 4, 0, 1} // Ethernet, IPv4, their sizes, and "request"
	for _, addr := range addrs {
		gratuitous := slices.Concat(request, mac, addr.AsSlice(), make([]byte, 6), addr.AsSlice())
		if err := unix.Sendto(socket, gratuitous, 0, everyone); err != nil {
			return err
		}
	}
	return nil
}

func advertiseIPv6(link int, mac net.HardwareAddr, addrs []netip.Addr) error {
	if len(addrs) == 0 {
		return nil
	}
	socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	for option, value := range map[int]int{unix.IPV6_MULTICAST_HOPS: 255, unix.IPV6_MULTICAST_LOOP: 0} {
		if err := unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, option, value); err != nil {
			return err
		}
	}
	everyone := &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link)}
	header := []byte{advertisement, 0, 0, 0, fromRouter | override, 0, 0, 0} // the kernel adds the checksum
	for _, addr := range addrs {
		message := slices.Concat(header, addr.AsSlice(), []byte{targetMACOption, 1}, mac)
		if err := unix.Sendto(socket, message, 0, everyone); err != nil {
			return err
		}
	}
	return nil
}
