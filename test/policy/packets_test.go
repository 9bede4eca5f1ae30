package policy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
)

// A probe is the first packet of a connection, sent and received on raw sockets.
// That shows each packet's fate, and needs no SCTP in the kernel.
type probe struct {
	from     *tap
	to       netip.Addr
	protocol corev1.Protocol
	port     uint16
}

func (p probe) String() string {
	return fmt.Sprintf("%s from %s to %s", p.protocol, p.from.host.Name, netip.AddrPortFrom(p.to, p.port))
}

// protocols gives each one's number, and where its first packet has four bytes free for an ID.
var protocols = map[corev1.Protocol]struct{ number, idOffset int }{"TCP": {6, 4}, "UDP": {17, 8}, "SCTP": {132, 16}}

var (
	lastID  atomic.Uint32
	arrived sync.Map // of the IDs that a tap has seen
)

const idBase = 0xa5000000

// tap sends probes from a host, and notes those that reach it.
type tap struct {
	host    *lab.Host
	sockets map[string]*net.IPConn
}

func network(protocol corev1.Protocol, v4 bool) string {
	return fmt.Sprintf("%s:%d", map[bool]string{true: "ip4", false: "ip6"}[v4], protocols[protocol].number)
}

func newTap(t testing.TB, host *lab.Host) *tap {
	t.Helper()
	tp := &tap{host, map[string]*net.IPConn{}}
	for protocol, info := range protocols {
		for _, v4 := range []bool{true, false} {
			var conn *net.IPConn
			lab.Must(t, "opening a raw socket", host.Do(func() (err error) {
				if conn, err = net.ListenIP(network(protocol, v4), nil); err != nil {
					return err
				}
				return enlarge(conn)
			}))
			t.Cleanup(func() { _ = conn.Close() })
			tp.sockets[network(protocol, v4)] = conn
			go func() {
				for b := make([]byte, 128); ; {
					n, _, err := conn.ReadFrom(b)
					if errors.Is(err, net.ErrClosed) {
						return
					}
					if n >= info.idOffset+4 {
						arrived.Store(binary.BigEndian.Uint32(b[info.idOffset:]), true)
					}
				}
			}()
		}
	}
	return tp
}

// enlarge makes room for all that arrives while a busy machine keeps the reader waiting.
func enlarge(conn *net.IPConn) (err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		if err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, 16<<20); err != nil {
			err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<20) // not root
		}
	})
	return errors.Join(controlErr, err)
}

// udp returns a probe to each address.
func (tp *tap) udp(addrs ...netip.Addr) (probes []probe) { return tp.udpPort(9, addrs...) }

func (tp *tap) udpPort(port uint16, addrs ...netip.Addr) (probes []probe) {
	for _, addr := range addrs {
		probes = append(probes, probe{tp, addr, "UDP", port})
	}
	return probes
}

// send returns the packet's ID. A packet that finds no route counts as lost.
func (p probe) send() uint32 {
	id := idBase + lastID.Add(1)
	routes, err := p.from.host.Netlink.RouteGet(p.to.AsSlice())
	if err != nil || routes[0].Src == nil {
		return id
	}
	src, _ := netip.AddrFromSlice(routes[0].Src)
	_, _ = p.from.sockets[network(p.protocol, p.to.Is4())].WriteToIP(p.packet(src.Unmap(), id),
		&net.IPAddr{IP: p.to.AsSlice()})
	return id
}

// packet is well formed, so that conntrack and NAT treat it as any other.
func (p probe) packet(src netip.Addr, id uint32) []byte {
	be := binary.BigEndian
	b := be.AppendUint16(be.AppendUint16(nil, uint16(10000+id%50000)), p.port)
	var checksumAt int
	switch p.protocol {
	case "SCTP": // an INIT chunk
		b = be.AppendUint32(append(b, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 20), id)
		b = append(b, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1)
		binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
		return b
	case "TCP": // a SYN
		b, checksumAt = append(be.AppendUint32(b, id), 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0), 16
	default:
		b, checksumAt = be.AppendUint32(append(b, 0, 12, 0, 0), id), 6
	}
	sum := uint32(protocols[p.protocol].number + len(b))
	for word := range slices.Chunk(slices.Concat(src.AsSlice(), p.to.AsSlice(), b), 2) {
		sum += uint32(be.Uint16(word))
	}
	be.PutUint16(b[checksumAt:], uint16(0xffff-sum%0xffff))
	return b
}

func hasArrived(id uint32) bool { _, ok := arrived.Load(id); return ok }

func firstLost(ids []uint32) int {
	return slices.IndexFunc(ids, func(id uint32) bool { return !hasArrived(id) })
}
