package lan

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/neighbour"
	"github.com/podway/podway/daemon/internal/model/election"
)

// receiveBuffer has room for the burst of frames with which a node announces thousands of addresses.
const receiveBuffer = 4 << 20

// wire is the sockets on one link. The addresses are on no link of the node, so the
// kernel neither answers for them nor picks one as a source, and kubelet sees none.
type wire struct {
	link  *net.Interface
	conns map[uint16]*packet.Conn
	// groups has a socket for each solicited-node group, which keeps switches and the NIC passing its frames.
	groups map[netip.Addr]net.PacketConn
}

// openWire calls heard, from goroutines of its own, with each frame of the given kinds that is for this host.
func openWire(link *net.Interface, kinds []uint16, heard func(neighbour.Frame)) (*wire, error) {
	w := &wire{link: link, conns: map[uint16]*packet.Conn{}, groups: map[netip.Addr]net.PacketConn{}}
	for _, kind := range kinds {
		conn, err := packet.Listen(link, packet.Datagram, int(kind), &packet.Config{Filter: filter(kind)})
		if err != nil {
			w.close()
			return nil, fmt.Errorf("opening a packet socket on %s, which needs CAP_NET_RAW: %w", link.Name, err)
		}
		w.conns[kind] = conn
		enlargeBuffer(conn)
		go receive(conn, kind, heard)
	}
	return w, nil
}

// enlargeBuffer may fail, since a frame that is dropped is repeated or asked for.
func enlargeBuffer(conn *packet.Conn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer)
		})
	}
}

// filter drops frames for other hosts and other VLANs, and of IPv6 all but neighbour discovery.
func filter(kind uint16) []bpf.RawInstruction {
	const nextHeaderAt, typeAt = 6, ipv6.HeaderLen
	drop, keep := bpf.RetConstant{}, bpf.RetConstant{Val: 1 << 16}
	program := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: unix.PACKET_OTHERHOST, SkipTrue: 1},
		drop,
	}
	if kind == neighbour.TypeNDP {
		program = append(program,
			bpf.LoadAbsolute{Off: nextHeaderAt, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_ICMPV6, SkipFalse: 3},
			bpf.LoadAbsolute{Off: typeAt, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(ipv6.ICMPTypeNeighborSolicitation), SkipTrue: 2},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(ipv6.ICMPTypeNeighborAdvertisement), SkipTrue: 1},
			drop)
	}
	raw, _ := bpf.Assemble(append(program, keep))
	return raw
}

func receive(conn *packet.Conn, kind uint16, heard func(neighbour.Frame)) {
	buf := make([]byte, 2048)
	for {
		n, from, err := conn.ReadFrom(buf)
		if errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EBADF) {
			return
		}
		if sender, ok := from.(*packet.Addr); ok && err == nil {
			heard(neighbour.Frame{Kind: kind, MAC: sender.HardwareAddr, Payload: buf[:n]})
		} else {
			time.Sleep(election.Tick) // the link is down
		}
	}
}

// send drops a frame that cannot be sent, as the link may: all are repeated.
func (w *wire) send(f neighbour.Frame) {
	if conn := w.conns[f.Kind]; conn != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(election.Tick))
		_, _ = conn.WriteTo(f.Payload, &packet.Addr{HardwareAddr: f.MAC})
	}
}

func (w *wire) sendBeat(kind uint16, b election.Beat) {
	payload, _ := json.Marshal(b)
	w.send(neighbour.Frame{Kind: kind, MAC: neighbour.Broadcast, Payload: payload})
}

// listenFor joins the groups in which hosts ask for these addresses, and leaves all others.
func (w *wire) listenFor(addrs []netip.Addr) error {
	wanted := map[netip.Addr]bool{}
	for _, a := range addrs {
		if a.Is6() {
			wanted[neighbour.SolicitedNode(a)] = true
		}
	}
	for group, conn := range w.groups {
		if !wanted[group] {
			_ = conn.Close()
			delete(w.groups, group)
		}
	}
	for group := range wanted {
		if w.groups[group] != nil {
			continue
		}
		conn, err := net.ListenMulticastUDP("udp6", w.link, &net.UDPAddr{IP: group.AsSlice()})
		if err != nil {
			return fmt.Errorf("joining the group %s on %s: %w", group, w.link.Name, err)
		}
		w.groups[group] = conn
	}
	return nil
}

func (w *wire) close() {
	for _, conn := range w.conns {
		_ = conn.Close()
	}
	_ = w.listenFor(nil)
}
