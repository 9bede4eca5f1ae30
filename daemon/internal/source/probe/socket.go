package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"go4.org/netipx"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/echo"
)

// echoID never changes, so that a peer costs one conntrack entry.
const echoID = 0x7077

// Socket sends echo requests of one family.
type Socket struct {
	conn   *net.IPConn
	v6     bool
	family echo.Family
	// payload tells answers from what a host that never saw the request could send.
	payload  []byte
	sequence int
}

// Handlers are called from the socket's own goroutine.
type Handlers struct {
	// Answered gets the sender of each answer.
	Answered func(netip.Addr)
	// Refused, which may be nil, gets each UDP port that a host has reported as closed.
	Refused func(netip.AddrPort)
}

// Listen opens a socket that sends from an address, which may be the unspecified one. With a link's
// index, it sends and hears only on that link.
func Listen(link int, source netip.Addr, handlers Handlers) (*Socket, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = prepare(int(fd), link, source.Is6()) })
		return errors.Join(controlErr, err)
	}}
	family := echo.FamilyOf(source.Is6())
	conn, err := config.ListenPacket(context.Background(), family.Network, source.String())
	if err != nil {
		return nil, fmt.Errorf("opening an ICMP socket, which needs CAP_NET_RAW: %w", err)
	}
	s := &Socket{family: family, v6: source.Is6(), payload: []byte("podway path probe " + rand.Text())}
	s.conn, _ = conn.(*net.IPConn)
	go s.receive(handlers)
	return s, nil
}

// prepare also allows a source that is a local route, and no link's address.
func prepare(fd, link int, v6 bool) error {
	if link != 0 {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, link); err != nil {
			return err
		}
	}
	if v6 {
		return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_FREEBIND, 1)
	}
	return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)
}

// Close ends the socket's goroutine.
func (s *Socket) Close() { _ = s.conn.Close() }

// Send is for one goroutine. A request that cannot be sent is one that is not answered.
func (s *Socket) Send(to netip.Addr) {
	s.sequence++
	packet := s.family.Request(echoID, s.sequence, s.payload)
	// Requests to dead peers wait for neighbour discovery, and can fill the socket's buffer.
	_ = s.conn.SetWriteDeadline(time.Now().Add(time.Second / Rate))
	_, _ = s.conn.WriteToIP(packet, &net.IPAddr{IP: to.AsSlice()})
}

func (s *Socket) receive(handlers Handlers) {
	buf := make([]byte, 256)
	for {
		n, from, err := s.conn.ReadFromIP(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || n < echo.HeaderSize {
			continue
		}
		sender, _ := netipx.FromStdIP(from.IP)
		if reply := s.family.Reply(buf[:n]); reply != nil && bytes.Equal(reply.Data, s.payload) {
			handlers.Answered(sender)
		} else if port, closed := closedPort(buf[:n], s.v6); closed && handlers.Refused != nil {
			handlers.Refused(netip.AddrPortFrom(sender, port))
		}
	}
}

// closedPort reads "port unreachable", which quotes the headers of the packet that met it.
func closedPort(message []byte, v6 bool) (port uint16, closed bool) {
	quoted := message[echo.HeaderSize:]
	unreachable, code, headerSize, protocolAt := byte(ipv4.ICMPTypeDestinationUnreachable), byte(3), ipv4.HeaderLen, 9
	if v6 {
		unreachable, code, headerSize, protocolAt = byte(ipv6.ICMPTypeDestinationUnreachable), 4, ipv6.HeaderLen, 6
	}
	if message[0] != unreachable || message[1] != code || len(quoted) < headerSize+4 {
		return 0, false
	}
	return binary.BigEndian.Uint16(quoted[headerSize+2:]), quoted[protocolAt] == unix.IPPROTO_UDP
}

// Answering asks addresses of one family a few times, and returns those that answer within a second.
func Answering(addrs []netip.Addr) (map[netip.Addr]bool, error) {
	const tries, pause = 4, 250 * time.Millisecond
	answers := make(chan netip.Addr, tries*len(addrs))
	socket, err := Listen(0, Unspecified(addrs[0].Is6()), Handlers{Answered: func(a netip.Addr) {
		select {
		case answers <- a:
		default:
		}
	}})
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	for try := 0; try < tries && len(answers) == 0; try++ {
		for _, a := range addrs {
			socket.Send(a)
		}
		time.Sleep(pause)
	}
	answering := map[netip.Addr]bool{}
	for len(answers) > 0 {
		answering[<-answers] = true
	}
	return answering, nil
}

// Unspecified is the source that leaves the choice to the route.
func Unspecified(v6 bool) netip.Addr {
	if v6 {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}
