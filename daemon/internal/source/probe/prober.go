// Package probe finds out whether the link to a peer carries pod addresses. A
// probe is an ICMP echo between the first addresses of the two pod ranges,
// which the peer's kernel answers. The package changes nothing in the kernel.
package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"go4.org/netipx"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// echoID never changes, so that a peer costs one conntrack entry.
const echoID = 0x7077

// Prober probes a set of peers' ranges. It is safe for concurrent use.
type Prober struct {
	// payload tells answers from what a host that never saw the probe could send.
	payload []byte
	wake    wake.Signal

	mu      sync.Mutex
	tracker tracker
	link    int
	own     []netip.Prefix
	sockets []*net.IPConn // one for each of own
}

// New returns a prober that calls changed, which must not block or call back,
// when a range becomes proven or stops being so.
func New(changed func(netip.Prefix)) *Prober {
	return &Prober{
		payload: []byte("podway path probe " + rand.Text()), wake: wake.New(),
		tracker: tracker{targets: map[netip.Addr]*target{}, changed: changed},
	}
}

// Bind makes probes leave by a link, from the first addresses of the node's ranges.
func (p *Prober) Bind(link int, own []netip.Prefix) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if link == p.link && slices.Equal(own, p.own) {
		return nil
	}
	for _, s := range p.sockets {
		_ = s.Close()
	}
	p.link, p.own, p.sockets = link, nil, nil
	for _, r := range own {
		socket, err := listen(link, owned.ProbeAddr(r))
		if err != nil {
			return fmt.Errorf("opening an ICMP socket, which needs CAP_NET_RAW: %w", err)
		}
		p.own, p.sockets = append(p.own, r), append(p.sockets, socket)
		go p.receive(socket)
	}
	return nil
}

func listen(link int, source netip.Addr) (*net.IPConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			// Bound to the link, it neither sends nor hears anything through the tunnel.
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, link),
				setFreebind(int(fd), source.Is6()))
		})
		return errors.Join(controlErr, err)
	}}
	network := "ip4:1"
	if source.Is6() {
		network = "ip6:58"
	}
	conn, err := config.ListenPacket(context.Background(), network, source.String())
	socket, _ := conn.(*net.IPConn)
	return socket, err
}

// setFreebind allows a source that is a local route, and no link's address.
func setFreebind(fd int, v6 bool) error {
	if v6 {
		return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_FREEBIND, 1)
	}
	return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)
}

// Add starts probing a range, unless it is probed already.
func (p *Prober) Add(r netip.Prefix, proven bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.add(r, proven, time.Now())
	p.wake.Raise()
}

// Remove stops probing a range and forgets it.
func (p *Prober) Remove(r netip.Prefix) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.remove(r)
}

// Proven returns the verdict on a range.
func (p *Prober) Proven(r netip.Prefix) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.tracker.targets[r.Addr()]
	return t != nil && t.proven
}

// Run sends probes until ctx ends.
func (p *Prober) Run(ctx context.Context) {
	defer func() { _ = p.Bind(0, nil) }()
	timer := time.NewTimer(0)
	for seq := 0; ; seq++ {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-timer.C:
		}
		p.mu.Lock()
		to, again := p.tracker.next(time.Now())
		var socket *net.IPConn
		if i := slices.IndexFunc(p.own, func(r netip.Prefix) bool { return r.Addr().BitLen() == to.BitLen() }); i >= 0 {
			socket = p.sockets[i]
		}
		p.mu.Unlock()
		if socket != nil {
			p.send(socket, to, seq)
			time.Sleep(time.Second / Rate)
		}
		timer.Reset(time.Until(again))
	}
}

func (p *Prober) send(socket *net.IPConn, to netip.Addr, seq int) {
	message := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: echoID, Seq: seq, Data: p.payload}}
	if to.Is6() {
		message.Type = ipv6.ICMPTypeEchoRequest
	}
	packet, _ := message.Marshal(nil)
	// Probes to dead peers wait for neighbour discovery, and can fill the socket's buffer.
	_ = socket.SetWriteDeadline(time.Now().Add(time.Second / Rate))
	_, _ = socket.WriteToIP(packet, &net.IPAddr{IP: to.AsSlice()}) // one that cannot be sent is a miss
}

func (p *Prober) receive(socket *net.IPConn) {
	const headerSize = 8
	buf := make([]byte, 256)
	for {
		n, from, err := socket.ReadFromIP(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || n < headerSize || !bytes.Equal(buf[headerSize:n], p.payload) {
			continue
		}
		if addr, _ := netipx.FromStdIP(from.IP); addr.Is4() && buf[0] == byte(ipv4.ICMPTypeEchoReply) ||
			buf[0] == byte(ipv6.ICMPTypeEchoReply) {
			p.mu.Lock()
			p.tracker.answered(addr, time.Now())
			p.mu.Unlock()
			p.wake.Raise()
		}
	}
}
