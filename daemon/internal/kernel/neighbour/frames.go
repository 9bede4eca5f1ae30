// Package neighbour makes and reads the frames of ARP and NDP.
package neighbour

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// The Ethernet types.
const (
	TypeARP = unix.ETH_P_ARP
	TypeNDP = unix.ETH_P_IPV6
)

// ndpHopLimit shows that a message has crossed no router.
const ndpHopLimit = 255

// Broadcast is the MAC of all hosts on a link.
var Broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Frame is an Ethernet frame's payload, and the MAC that it goes to or came from.
type Frame struct {
	Kind    uint16
	MAC     net.HardwareAddr
	Payload []byte
}

// Message is what an ARP or NDP frame means.
type Message struct {
	// Asked is the address whose MAC is wanted, if any. The question comes from Asker, which may be unspecified.
	Asked, Asker netip.Addr
	// Stated is the address that the frame says is at StatedMAC, if any.
	Stated    netip.Addr
	StatedMAC net.HardwareAddr
}

// Parse returns the zero message for a frame that is malformed or of another kind.
func Parse(f Frame) (m Message) {
	if f.Kind == TypeNDP {
		return parseNDP(f)
	}
	var p arp.Packet
	if err := p.UnmarshalBinary(f.Payload); err != nil || len(p.SenderHardwareAddr) != len(Broadcast) {
		return m
	}
	m.Stated, m.StatedMAC = p.SenderIP, p.SenderHardwareAddr
	if p.Operation == arp.OperationRequest && p.TargetIP != p.SenderIP {
		m.Asked, m.Asker = p.TargetIP, p.SenderIP
	}
	return m
}

func parseNDP(f Frame) (m Message) {
	header, err := ipv6.ParseHeader(f.Payload)
	if err != nil || header.HopLimit != ndpHopLimit || ipv6.HeaderLen+header.PayloadLen > len(f.Payload) {
		return m
	}
	parsed, _ := ndp.ParseMessage(f.Payload[ipv6.HeaderLen:][:header.PayloadLen])
	switch p := parsed.(type) {
	case *ndp.NeighborSolicitation:
		m.Asked = p.TargetAddress
		m.Asker, _ = netip.AddrFromSlice(header.Src)
	case *ndp.NeighborAdvertisement:
		m.Stated, m.StatedMAC = p.TargetAddress, f.MAC
		for _, option := range p.Options {
			if link, ok := option.(*ndp.LinkLayerAddress); ok {
				m.StatedMAC = link.Addr
			}
		}
	}
	return m
}

// Answer tells the asker that an address is at a MAC.
func Answer(m Message, askerMAC, at net.HardwareAddr) Frame {
	switch {
	case m.Asked.Is4():
		return arpFrame(arp.OperationReply, at, m.Asked, askerMAC, m.Asker)
	case m.Asker.IsUnspecified(): // duplicate address detection
		return Announcement(m.Asked, at)
	}
	solicited := advertisement(m.Asked, at)
	solicited.Solicited = true
	return ndpFrame(solicited, m.Asked, m.Asker, askerMAC)
}

// Announcement tells the whole link that an address is at a MAC.
func Announcement(a netip.Addr, at net.HardwareAddr) Frame { return announce(a, at, false) }

// RouterAnnouncement is Announcement for an address that hosts may use as their gateway.
func RouterAnnouncement(a netip.Addr, at net.HardwareAddr) Frame { return announce(a, at, true) }

func announce(a netip.Addr, at net.HardwareAddr, router bool) Frame {
	if a.Is4() {
		return arpFrame(arp.OperationRequest, at, a, Broadcast, a)
	}
	allNodes := netip.IPv6LinkLocalAllNodes()
	unsolicited := advertisement(a, at)
	unsolicited.Router = router
	return ndpFrame(unsolicited, a, allNodes, multicastMAC(allNodes))
}

// Question asks whether another host has an address, as a host does before it takes one.
func Question(a netip.Addr, own net.HardwareAddr) Frame {
	if a.Is4() {
		return arpFrame(arp.OperationRequest, own, netip.IPv4Unspecified(), Broadcast, a)
	}
	group := SolicitedNode(a)
	return ndpFrame(&ndp.NeighborSolicitation{TargetAddress: a}, netip.IPv6Unspecified(), group, multicastMAC(group))
}

func arpFrame(
	op arp.Operation, fromMAC net.HardwareAddr, from netip.Addr, toMAC net.HardwareAddr, to netip.Addr,
) Frame {
	target := toMAC
	if op == arp.OperationRequest {
		target = make(net.HardwareAddr, len(Broadcast))
	}
	packet, err := arp.NewPacket(op, fromMAC, from, target, to)
	if err != nil {
		return Frame{}
	}
	payload, _ := packet.MarshalBinary()
	return Frame{TypeARP, toMAC, payload}
}

func advertisement(a netip.Addr, at net.HardwareAddr) *ndp.NeighborAdvertisement {
	return &ndp.NeighborAdvertisement{
		Override: true, TargetAddress: a,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: at}},
	}
}

func ndpFrame(m ndp.Message, from, to netip.Addr, toMAC net.HardwareAddr) Frame {
	body, err := ndp.MarshalMessageChecksum(m, from, to)
	if err != nil {
		return Frame{}
	}
	header := binary.BigEndian.AppendUint16([]byte{ipv6.Version << 4, 0, 0, 0}, uint16(len(body)))
	header = append(header, unix.IPPROTO_ICMPV6, ndpHopLimit)
	return Frame{TypeNDP, toMAC, slices.Concat(header, from.AsSlice(), to.AsSlice(), body)}
}

// SolicitedNode returns the group in which hosts ask for an IPv6 address.
func SolicitedNode(a netip.Addr) netip.Addr {
	group, _ := ndp.SolicitedNodeMulticast(a)
	return group
}

func multicastMAC(group netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...)
}
