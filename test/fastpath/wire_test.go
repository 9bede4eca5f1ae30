package fastpath

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
)

// The TCP flags.
const (
	fin = 0x01
	syn = 0x02
	rst = 0x04
	ack = 0x10
)

// segment is a TCP segment, or a UDP datagram if it has no flags.
type segment struct {
	from, to netip.AddrPort
	ttl      uint8
	flags    uint8
	seq, ack uint32
	size     int
	// serial tells it from all others. It travels as the urgent pointer, or as a datagram's data.
	serial uint16
}

func (s segment) String() string {
	return fmt.Sprintf("[%s > %s]", s.from, s.to)
}

// Each end offers the same window, scaled.
const (
	windowScale = 7
	window      = 512 << windowScale
)

func be16(v int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(v)) }

func be32(v uint32) []byte { return binary.BigEndian.AppendUint32(nil, v) }

func internetChecksum(parts ...[]byte) []byte {
	data, sum := append(slices.Concat(parts...), 0), 0
	for ; len(data) > 1; data = data[2:] {
		sum += int(binary.BigEndian.Uint16(data))
	}
	return be16(0xffff - sum%0xffff)
}

func (s segment) tcp() []byte {
	var options []byte
	offered := window >> windowScale
	if s.flags&syn != 0 {
		options, offered = []byte{1, 3, 3, windowScale}, 0xffff
	}
	return slices.Concat(be32(s.seq), be32(s.ack), []byte{byte(5+len(options)/4) << 4, s.flags}, be16(offered),
		be16(0), be16(int(s.serial)), options, make([]byte, s.size))
}

// packet returns the IP packet, and its Ethernet type.
func (s segment) packet() ([]byte, uint16) {
	addrs := slices.Concat(s.from.Addr().AsSlice(), s.to.Addr().AsSlice())
	ports := slices.Concat(be16(int(s.from.Port())), be16(int(s.to.Port())))
	protocol, checksumAt, body := unix.IPPROTO_TCP, 16, slices.Concat(ports, s.tcp())
	if s.flags == 0 {
		protocol, checksumAt, body = unix.IPPROTO_UDP, 6, slices.Concat(ports, be16(10), be16(0), be16(int(s.serial)))
	}
	copy(body[checksumAt:], internetChecksum(addrs, be16(protocol), be16(len(body)), body))
	if s.from.Addr().Is6() {
		header := slices.Concat([]byte{6 << 4, 0, 0, 0}, be16(len(body)), []byte{byte(protocol), s.ttl}, addrs)
		return append(header, body...), unix.ETH_P_IPV6
	}
	header := slices.Concat([]byte{0x45, 0}, be16(20+len(body)), be32(0), []byte{s.ttl, byte(protocol)}, be16(0), addrs)
	copy(header[10:], internetChecksum(header))
	return append(header, body...), unix.ETH_P_IP
}

// parseSegment reads only a packet's ends and its serial number.
func parseSegment(packet []byte) (s segment, ok bool) {
	var protocol byte
	var addrs, body []byte
	switch {
	case len(packet) >= 30 && packet[0] == 0x45:
		protocol, addrs, body = packet[9], packet[12:20], packet[20:]
	case len(packet) >= 50 && packet[0]>>4 == 6:
		protocol, addrs, body = packet[6], packet[8:40], packet[40:]
	}
	serialAt, known := map[byte]int{unix.IPPROTO_TCP: 18, unix.IPPROTO_UDP: 8}[protocol]
	if !known {
		return s, false
	}
	from, _ := netip.AddrFromSlice(addrs[:len(addrs)/2])
	to, _ := netip.AddrFromSlice(addrs[len(addrs)/2:])
	return segment{
		from:   netip.AddrPortFrom(from, binary.BigEndian.Uint16(body)),
		to:     netip.AddrPortFrom(to, binary.BigEndian.Uint16(body[2:])),
		serial: binary.BigEndian.Uint16(body[serialAt:]),
	}, true
}

// tap lets a test act as a pod's TCP and UDP.
type tap struct {
	t       lab.T
	pod     *lab.Pod
	socket  int
	gateway unix.SockaddrLinklayer
}

func networkOrder(v uint16) uint16 { return binary.NativeEndian.Uint16(be16(int(v))) }

func newTap(t lab.T, node *lab.Node, pod *lab.Pod) *tap {
	link := pod.Link("eth0").Attrs()
	veth, err := node.Netlink.LinkByIndex(link.ParentIndex)
	lab.Must(t, "finding the node's end of the veth", err)
	p := &tap{t: t, pod: pod, gateway: unix.SockaddrLinklayer{Ifindex: link.Index, Halen: 6}}
	copy(p.gateway.Addr[:], veth.Attrs().HardwareAddr)
	lab.Must(t, "opening a packet socket", pod.Do(func() error {
		const kind = unix.SOCK_DGRAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
		p.socket, err = unix.Socket(unix.AF_PACKET, kind, int(networkOrder(unix.ETH_P_ALL)))
		return err
	}))
	t.Cleanup(func() { _ = unix.Close(p.socket) })
	return p
}

// silenceKernel keeps the pod's own kernel from answering, except on the echo port.
func (p *tap) silenceKernel() *tap {
	p.pod.Run("nft", `table inet test { chain in { type filter hook input priority 0;
		meta l4proto { tcp, udp } th sport != 7007 th dport != 7007 drop; }; }`)
	return p
}

func (p *tap) send(s segment) {
	packet, etherType := s.packet()
	to := p.gateway
	to.Protocol = networkOrder(etherType)
	lab.Must(p.t, "sending a packet", unix.Sendto(p.socket, packet, 0, &to))
}

// receive looks for a segment among those that have arrived, and discards the others.
func (p *tap) receive(serial uint16) (segment, bool) {
	buffer := make([]byte, 128)
	for {
		n, err := unix.Read(p.socket, buffer)
		if err != nil {
			return segment{}, false
		}
		if s, ok := parseSegment(buffer[:n]); ok && s.serial == serial {
			return s, true
		}
	}
}
