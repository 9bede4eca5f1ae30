package announce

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

// The Ethernet types in use. Beats have the one that IEEE 802 sets aside for local use.
const (
	typeARP  = unix.ETH_P_ARP
	typeNDP  = unix.ETH_P_IPV6
	typeBeat = 0x88b5
)

// ndpHopLimit shows that a message has crossed no router.
const ndpHopLimit = 255

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// frame is an Ethernet frame's payload, and the MAC that it goes to or came from.
type frame struct {
	kind    uint16
	mac     net.HardwareAddr
	payload []byte
}

// message is what an ARP or NDP frame means.
type message struct {
	// asked is the address whose MAC is wanted, if any. The question comes from asker, which may be unspecified.
	asked, asker netip.Addr
	// stated is the address that the frame says is at statedMAC, if any.
	stated    netip.Addr
	statedMAC net.HardwareAddr
}

// parse returns the zero message for a frame that is malformed or of another kind.
func parse(f frame) (m message) {
	if f.kind == typeNDP {
		return parseNDP(f)
	}
	var p arp.Packet
	if err := p.UnmarshalBinary(f.payload); err != nil || len(p.SenderHardwareAddr) != len(broadcast) {
		return m
	}
	m.stated, m.statedMAC = p.SenderIP, p.SenderHardwareAddr
	if p.Operation == arp.OperationRequest && p.TargetIP != p.SenderIP {
		m.asked, m.asker = p.TargetIP, p.SenderIP
	}
	return m
}

func parseNDP(f frame) (m message) {
	header, err := ipv6.ParseHeader(f.payload)
	if err != nil || header.HopLimit != ndpHopLimit || ipv6.HeaderLen+header.PayloadLen > len(f.payload) {
		return m
	}
	parsed, _ := ndp.ParseMessage(f.payload[ipv6.HeaderLen:][:header.PayloadLen])
	switch p := parsed.(type) {
	case *ndp.NeighborSolicitation:
		m.asked = p.TargetAddress
		m.asker, _ = netip.AddrFromSlice(header.Src)
	case *ndp.NeighborAdvertisement:
		m.stated, m.statedMAC = p.TargetAddress, f.mac
		for _, option := range p.Options {
			if link, ok := option.(*ndp.LinkLayerAddress); ok {
				m.statedMAC = link.Addr
			}
		}
	}
	return m
}

// answer tells the asker that an address is at a MAC.
func answer(m message, askerMAC, at net.HardwareAddr) frame {
	switch {
	case m.asked.Is4():
		return arpFrame(arp.OperationReply, at, m.asked, askerMAC, m.asker)
	case m.asker.IsUnspecified(): // duplicate address detection
		return announcement(m.asked, at)
	}
	return ndpFrame(advertisement(m.asked, at, true), m.asked, m.asker, askerMAC)
}

// announcement tells the whole link that an address is at a MAC.
func announcement(a netip.Addr, at net.HardwareAddr) frame {
	if a.Is4() {
		return arpFrame(arp.OperationRequest, at, a, broadcast, a)
	}
	allNodes := netip.IPv6LinkLocalAllNodes()
	return ndpFrame(advertisement(a, at, false), a, allNodes, multicastMAC(allNodes))
}

// question asks whether another host has an address, as a host does before it takes one.
func question(a netip.Addr, own net.HardwareAddr) frame {
	if a.Is4() {
		return arpFrame(arp.OperationRequest, own, netip.IPv4Unspecified(), broadcast, a)
	}
	group := solicitedNode(a)
	return ndpFrame(&ndp.NeighborSolicitation{TargetAddress: a}, netip.IPv6Unspecified(), group, multicastMAC(group))
}

func arpFrame(
	op arp.Operation, fromMAC net.HardwareAddr, from netip.Addr, toMAC net.HardwareAddr, to netip.Addr,
) frame {
	target := toMAC
	if op == arp.OperationRequest {
		target = make(net.HardwareAddr, len(broadcast))
	}
	packet, err := arp.NewPacket(op, fromMAC, from, target, to)
	if err != nil {
		return frame{}
	}
	payload, _ := packet.MarshalBinary()
	return frame{typeARP, toMAC, payload}
}

func advertisement(a netip.Addr, at net.HardwareAddr, solicited bool) ndp.Message {
	return &ndp.NeighborAdvertisement{
		Solicited: solicited, Override: true, TargetAddress: a,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: at}},
	}
}

func ndpFrame(m ndp.Message, from, to netip.Addr, toMAC net.HardwareAddr) frame {
	body, err := ndp.MarshalMessageChecksum(m, from, to)
	if err != nil {
		return frame{}
	}
	header := binary.BigEndian.AppendUint16([]byte{ipv6.Version << 4, 0, 0, 0}, uint16(len(body)))
	header = append(header, unix.IPPROTO_ICMPV6, ndpHopLimit)
	return frame{typeNDP, toMAC, slices.Concat(header, from.AsSlice(), to.AsSlice(), body)}
}

func solicitedNode(a netip.Addr) netip.Addr {
	group, _ := ndp.SolicitedNodeMulticast(a)
	return group
}

func multicastMAC(group netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...)
}
