package lab

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// EchoPort is where the lab's nodes and pods answer.
const EchoPort = 7007

// A TCP exchange carries this much each way, so that it needs full-size segments.
const payloadSize = 32 << 10

// Serve answers on a TCP and UDP port until stop is called or the lab ends.
// Each answer starts with a line that holds the client's address as seen here,
// and then repeats what the client sends.
func (h *Host) Serve(port uint16) (stop func()) {
	h.t.Helper()
	var tcp *net.TCPListener
	var udp *net.UDPConn
	Must(h.t, "listening on "+h.Name, h.Do(func() (err error) {
		tcp, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6unspecified, Port: int(port)})
		if err != nil {
			return err
		}
		udp, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv6unspecified, Port: int(port)})
		return err
	}))
	Must(h.t, "asking for destination addresses", ipv6.NewPacketConn(udp).SetControlMessage(ipv6.FlagDst, true))
	go echoTCP(tcp)
	go echoUDP(udp)
	stop = func() { _, _ = tcp.Close(), udp.Close() }
	h.t.Cleanup(stop)
	return stop
}

func echoTCP(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			client, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
			_, err := fmt.Fprintln(conn, client.Addr().Unmap())
			if err == nil {
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			}
		}()
	}
}

// echoUDP answers from the address that it was asked at, as a server must on a
// host that has several.
func echoUDP(conn *net.UDPConn) {
	buf, control := make([]byte, 1<<16), make([]byte, 128)
	for {
		n, controlLen, _, client, err := conn.ReadMsgUDPAddrPort(buf, control)
		if err != nil {
			return
		}
		var asked ipv6.ControlMessage
		_ = asked.Parse(control[:controlLen])
		from := unix.Inet6Pktinfo{}
		copy(from.Addr[:], asked.Dst)
		_, _, _ = conn.WriteMsgUDPAddrPort(append(fmt.Appendln(nil, client.Addr().Unmap()), buf[:n]...),
			unix.PktInfo6(&from), client)
	}
}

// Transport is TCP or UDP.
type Transport string

// The transports that Serve answers.
const (
	TCP Transport = "tcp"
	UDP Transport = "udp"
)

// Payload is the text that fills what Exchange sends.
const Payload = "podway-lab-payload."

// Session is a client's connection to Serve.
type Session struct {
	net.Conn
	// Own is the client's address as it sees it, Seen as the server does.
	Own, Seen netip.Addr

	transport Transport
	reader    *bufio.Reader
}

// Dial opens a session and makes one exchange.
func (h *Host) Dial(transport Transport, to netip.AddrPort, timeout time.Duration) (*Session, error) {
	s := &Session{transport: transport}
	err := h.Do(func() (err error) {
		s.Conn, err = net.DialTimeout(string(transport), to.String(), timeout)
		return err
	})
	if err == nil {
		own, _ := netip.ParseAddrPort(s.LocalAddr().String())
		s.Own, s.reader = own.Addr().Unmap(), bufio.NewReader(s.Conn)
		err = s.Exchange(timeout)
		if err == nil {
			return s, nil
		}
		_ = s.Close()
	}
	return nil, fmt.Errorf("from %s: %w", h.Name, err)
}

// Exchange sends a payload and checks that it comes back.
func (s *Session) Exchange(timeout time.Duration) error {
	payload := []byte(Payload)
	if s.transport == TCP {
		payload = bytes.Repeat(payload, payloadSize/len(payload))
	}
	_ = s.SetDeadline(time.Now().Add(timeout))
	if _, err := s.Write(payload); err != nil {
		return err
	}
	if s.transport == UDP || !s.Seen.IsValid() {
		line, err := s.reader.ReadString('\n')
		if err != nil {
			return err
		}
		if s.Seen, err = netip.ParseAddr(strings.TrimSpace(line)); err != nil {
			return err
		}
	}
	answer := make([]byte, len(payload))
	if _, err := io.ReadFull(s.reader, answer); err != nil {
		return err
	}
	if !bytes.Equal(answer, payload) {
		return fmt.Errorf("%s answered with other bytes than it was sent", s.RemoteAddr())
	}
	return nil
}

// Finish ends a TCP session and waits for the server to do the same. Each end
// has then acknowledged all of the other's payload, so none is sent again later.
func (s *Session) Finish(timeout time.Duration) error {
	defer s.Close()
	conn, isTCP := s.Conn.(*net.TCPConn)
	if !isTCP {
		return nil
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	err := conn.CloseWrite()
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, s.reader)
	return err
}

// Reach makes one exchange and returns the source address that the server saw.
func (h *Host) Reach(transport Transport, to netip.AddrPort, timeout time.Duration) (seen netip.Addr, err error) {
	s, err := h.Dial(transport, to, timeout)
	if err != nil {
		return netip.Addr{}, err
	}
	return s.Seen, s.Close()
}

// ReachUntranslated makes a TCP exchange with EchoPort, and fails unless the
// server saw the client's own address.
func (h *Host) ReachUntranslated(to netip.Addr, timeout time.Duration) error {
	s, err := h.Dial(TCP, netip.AddrPortFrom(to, EchoPort), timeout)
	if err != nil {
		return err
	}
	_ = s.Close()
	if s.Seen != s.Own {
		return fmt.Errorf("%s sent from %s, but %s saw %s", h.Name, s.Own, to, s.Seen)
	}
	return nil
}
