package services

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
)

// Backends answer on these ports. On the second, their name ends in a plus.
const targetPort, otherPort = 8080, 8081

// The answers that come from no backend.
const (
	refused = "refused"
	dropped = "dropped"
	// notSent is how the node's own UDP packet fails, whether it is refused or dropped.
	notSent = "not sent"
)

var transports = []lab.Transport{lab.TCP, lab.UDP}

// backend is a pod, a node or an outside host that answers each byte with its name and the client's address.
type backend struct {
	*lab.Host
	addrs []netip.Addr
	node  string
}

func newBackend(t testing.TB, h *lab.Host, addrs []netip.Addr, node string) backend {
	for _, addr := range addrs {
		for port, name := range map[uint16]string{targetPort: h.Name, otherPort: h.Name + "+"} {
			at := netip.AddrPortFrom(addr, port).String()
			var tcp net.Listener
			var udp net.PacketConn
			lab.Must(t, "listening", h.Do(func() (err error) {
				tcp, err = net.Listen("tcp", at)
				if err == nil {
					udp, err = net.ListenPacket("udp", at)
				}
				return err
			}))
			t.Cleanup(func() { _, _ = tcp.Close(), udp.Close() })
			go answerTCP(tcp, name)
			go answerUDP(udp, name)
		}
	}
	return backend{h, addrs, node}
}

func line(name string, client net.Addr) []byte {
	return fmt.Appendln(nil, name, netip.MustParseAddrPort(client.String()).Addr())
}

func answerTCP(listener net.Listener, name string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for {
				if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
					return
				}
				_, _ = conn.Write(line(name, conn.RemoteAddr()))
			}
		}()
	}
}

func answerUDP(conn net.PacketConn, name string) {
	for {
		_, client, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(line(name, client), client)
	}
}

// answer is who answered, or one of the failures, and the source that was seen.
type answer struct {
	who  string
	seen netip.Addr
}

func failure(err error) answer {
	timeout, isNet := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return answer{who: refused}
	case errors.Is(err, syscall.EPERM):
		return answer{who: notSent}
	case isNet && timeout.Timeout():
		return answer{who: dropped}
	}
	return answer{who: err.Error()}
}

func dial(
	from *lab.Host, transport lab.Transport, to netip.AddrPort, timeout time.Duration,
) (conn net.Conn, err error) {
	err = from.Do(func() error {
		conn, err = net.DialTimeout(string(transport), to.String(), timeout)
		return err
	})
	return conn, err
}

func exchange(conn net.Conn, timeout time.Duration) answer {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write([]byte{0}); err != nil {
		return failure(err)
	}
	text, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return failure(err)
	}
	words := strings.Fields(text)
	return answer{words[0], netip.MustParseAddr(words[1])}
}

// probe makes one new connection.
func probe(from *lab.Host, transport lab.Transport, to netip.AddrPort, timeout time.Duration) answer {
	conn, err := dial(from, transport, to, timeout)
	if err != nil {
		return failure(err)
	}
	defer conn.Close()
	return exchange(conn, timeout)
}

// survey returns the answers to many connections. A failure ends it.
func survey(from *lab.Host, transport lab.Transport, to netip.AddrPort, timeout time.Duration) map[answer]bool {
	const tries = 45 // one of three backends is missed once in 80 million
	answers := map[answer]bool{}
	for range tries {
		a := probe(from, transport, to, timeout)
		answers[a] = true
		if !a.seen.IsValid() {
			break
		}
	}
	return answers
}
