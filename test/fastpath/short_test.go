package fastpath

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
)

// Conntrack's timeouts for a connection that was reset, and for one that both ends have closed, in seconds.
const closeTimeout, timeWait = 10, 120

// statefulFirewall is like a NetworkPolicy that denies everything, beside kube-proxy.
const statefulFirewall = `table inet site { chain through { type filter hook forward priority filter;
	ct state established accept; meta l4proto tcp drop; }; }`

// server is a port of a pod whose connections the test drives itself.
type server struct {
	*net.TCPListener
	to netip.AddrPort
}

// servers listens at each address of the pods on all three paths, once those are on the fast path.
func (w *world) servers() (servers []server) {
	w.wantUsual(w.openToAllPods()...)
	for _, pod := range []*lab.Pod{w.local, w.direct, w.tunnelled} {
		for _, addr := range pod.Addrs {
			s := server{to: netip.AddrPortFrom(addr, 5001)}
			lab.Must(w.t, "listening", pod.Do(func() (err error) {
				s.TCPListener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(s.to))
				return err
			}))
			w.t.Cleanup(func() { _ = s.Close() })
			servers = append(servers, s)
		}
	}
	return servers
}

// pair is both ends of a connection.
type pair struct{ client, server *net.TCPConn }

func (p pair) String() string { return fmt.Sprint(p.client.LocalAddr(), " to ", p.client.RemoteAddr()) }

// dialFrom connects from a local address, which may be nil.
func (w *world) dialFrom(local net.Addr, s server, timeout time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{LocalAddr: local, Timeout: timeout, KeepAlive: -1}
	err = w.client.Do(func() error {
		conn, err = dialer.Dial("tcp", s.to.String())
		return err
	})
	return conn, err
}

// connect makes a handshake and no more.
func (w *world) connect(s server) pair {
	w.t.Helper()
	client, err := w.dialFrom(nil, s, lab.Patience)
	lab.Must(w.t, "connecting", err)
	accepted, err := s.AcceptTCP()
	lab.Must(w.t, "accepting", err)
	lab.Must(w.t, "keeping silent", accepted.SetKeepAlive(false))
	w.t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return pair{client.(*net.TCPConn), accepted}
}

func say(from, to net.Conn) error {
	_ = to.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := from.Write([]byte{1}); err != nil {
		return err
	}
	_, err := to.Read(make([]byte, 1))
	return err
}

// hangUp closes one end, and waits until the other has heard of it.
func hangUp(from *net.TCPConn, to net.Conn, want error) error {
	if errors.Is(want, unix.ECONNRESET) {
		_ = from.SetLinger(0)
	}
	_ = from.Close()
	_ = to.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := to.Read(make([]byte, 1)); !errors.Is(err, want) {
		return fmt.Errorf("the other end got %w, want %w", err, want)
	}
	return nil
}

// askOnce makes a request, and closes after its answer. The client's port is then free.
func (w *world) askOnce(s server) pair {
	w.t.Helper()
	p := w.connect(s)
	lab.Must(w.t, p.String(), errors.Join(
		say(p.client, p.server), say(p.server, p.client), hangUp(p.server, p.client, io.EOF), p.client.Close()))
	return p
}

func (w *world) wantTimeout(p pair, least, most uint32) {
	w.t.Helper()
	lab.Eventually(w.t, "the entry of "+p.String()+" has its timeout", func() error {
		e, err := w.entry(p.client)
		if err == nil && (e.TimeOut < least || e.TimeOut > most) {
			return fmt.Errorf("it is %v, want %d to %d s", e, least, most)
		}
		return err
	})
}

func TestShortConnections(t *testing.T) {
	w := newWorld(t, true)
	servers := w.servers()
	// A world is costly, so the cases share one, in turn.
	t.Run("cost netfilter two packets", func(*testing.T) {
		for _, s := range servers {
			lab.Eventually(t, "only the SYN and its answer take the normal path to "+s.to.String(), func() error {
				before := fastlab.Forwarded(t, w.node)
				w.wantTimeout(w.askOnce(s), timeWait/2+1, timeWait)
				if n := fastlab.Forwarded(t, w.node) - before; n != 2 {
					return fmt.Errorf("%d packets did", n)
				}
				return nil
			})
		}
	})
	t.Run("go on while half closed", func(*testing.T) {
		for _, s := range servers {
			p := w.connect(s)
			lab.Must(t, "closing one half", p.client.CloseWrite())
			lab.Must(t, p.String(), transfer(p.server, p.client, 1<<20))
			w.wantTimeout(p, closeTimeout+1, 60)
			lab.Must(t, p.String(), hangUp(p.server, p.client, io.EOF))
			w.wantTimeout(p, timeWait/2+1, timeWait)
		}
	})
	t.Run("and long ones are freed by an RST", func(*testing.T) {
		for i, s := range slices.Concat(servers, servers) {
			p := w.connect(s)
			if i >= len(servers) {
				lab.Must(t, p.String(), transfer(p.server, p.client, 1<<20))
			}
			w.wantTimeout(p, 100, 1<<30)
			if i%2 == 0 {
				lab.Must(t, p.String(), hangUp(p.server, p.client, unix.ECONNRESET))
			} else {
				lab.Must(t, p.String(), hangUp(p.client, p.server, unix.ECONNRESET))
			}
			w.wantTimeout(p, 0, closeTimeout)
		}
	})
	t.Run("leave no way past the firewall", func(*testing.T) {
		w.node.Sysctl("netfilter/nf_conntrack_tcp_timeout_time_wait", "600")
		var first, second []pair
		for _, s := range servers {
			first, second = append(first, w.askOnce(s)), append(second, w.askOnce(s))
		}
		w.node.Run("nft", statefulFirewall)
		wantRefused := func(closed []pair) {
			for i, p := range closed {
				_, err := w.dialFrom(p.client.LocalAddr(), servers[i], lossTime/4)
				if timeout := net.Error(nil); !errors.As(err, &timeout) || !timeout.Timeout() {
					t.Errorf("%s again: got %v, want silence", p, err)
				}
			}
		}
		wantRefused(first)
		w.restart(w.node, "--fast-path=false")
		wantRefused(second)
	})
}

func TestAnIdleConnectionSurvivesWhicheverEndSpeaksNext(t *testing.T) {
	w := newWorld(t, true)
	const handshakeTimeout = 2 * time.Second
	for _, n := range w.Nodes {
		n.Sysctl("netfilter/nf_conntrack_tcp_timeout_syn_recv", fmt.Sprint(handshakeTimeout.Seconds()))
	}
	servers := w.servers()
	changes := []func(*lab.Node){
		func(n *lab.Node) { n.Run("nft", statefulFirewall) },
		func(n *lab.Node) { _ = n.Daemon.Stop(syscall.SIGKILL) },
		func(n *lab.Node) { w.restart(n) },
		func(n *lab.Node) { w.restart(n, "--fast-path=false") },
	}
	// For each change: connections that never spoke or asked once, with either end to speak next.
	idle := make([][]pair, len(changes))
	for i := range idle {
		for _, s := range slices.Repeat(servers, 2) {
			silent, asked := w.connect(s), w.connect(s)
			lab.Must(t, asked.String(), errors.Join(say(asked.client, asked.server), say(asked.server, asked.client)))
			idle[i] = append(idle[i], silent, asked)
		}
	}
	time.Sleep(handshakeTimeout)
	for i, change := range changes {
		for _, n := range w.Nodes {
			change(n)
		}
		for j, p := range idle[i] {
			first, second := p.client, p.server
			if j >= len(idle[i])/2 {
				first, second = second, first
			}
			lab.Must(t, fmt.Sprint(p, " after change ", i), errors.Join(say(first, second), say(second, first)))
			w.wantTimeout(p, 100, 1<<30)
		}
	}
}
