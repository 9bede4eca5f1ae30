package fastpath

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, append(fastlab.ProxyNeeds(), testkit.Podway, testkit.Tool("nft"), testkit.Tool("tc"),
		testkit.Tool("ethtool"), testkit.Tool("tcpdump"),
		testkit.Build("github.com/containernetworking/plugins/plugins/meta/bandwidth"))...)
}

// world is a dual-stack cluster. The client and local pods are on the first
// node, direct is on a node of the same LAN, and tunnelled is behind a router.
type world struct {
	*testkit.Cluster
	t                                *testing.T
	fast                             bool
	node                             *lab.Node
	client, local, direct, tunnelled *lab.Pod
}

func newWorld(t *testing.T, fast bool) *world {
	t.Parallel()
	return buildWorld(t, fast)
}

func buildWorld(t *testing.T, fast bool) *world {
	c := fastlab.StartPodway(t, lab.NewThreeNodes(t, lab.DualStack), fmt.Sprint("--fast-path=", fast))
	fastlab.WaitForRoutes(t, c.Nodes[0], c.Nodes[1], "eth0")
	fastlab.WaitForRoutes(t, c.Nodes[0], c.Nodes[2], owned.Tunnel)
	pods := c.AddPods()
	return &world{
		Cluster: c, t: t, fast: fast, node: c.Nodes[0],
		client: pods[0], local: c.Nodes[0].AddPod("local"), direct: pods[1], tunnelled: pods[2],
	}
}

// onAndOff runs the same test with and without the fast path.
func onAndOff(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	t.Run("on", func(t *testing.T) { test(t, newWorld(t, true)) })
	t.Run("off", func(t *testing.T) { test(t, newWorld(t, false)) })
}

// flow is a session with an echo server.
type flow struct {
	*lab.Session
	transport lab.Transport
	to        netip.Addr
}

func (f flow) String() string {
	return fmt.Sprintf("%s from %s to %s", f.transport, f.LocalAddr(), f.RemoteAddr())
}

// dial opens a flow to each address.
func (w *world) dial(from *lab.Host, transport lab.Transport, port uint16, addrs ...netip.Addr) (flows []flow) {
	w.t.Helper()
	for _, addr := range addrs {
		lab.Eventually(w.t, fmt.Sprint(from.Name, " reaches ", addr), func() error {
			s, err := from.Dial(transport, netip.AddrPortFrom(addr, port), 5*time.Second)
			if err == nil {
				w.t.Cleanup(func() { _ = s.Close() })
				flows = append(flows, flow{s, transport, addr})
			}
			return err
		})
	}
	return flows
}

// open opens a flow from the client pod to each address.
func (w *world) open(transport lab.Transport, addrs ...netip.Addr) []flow {
	w.t.Helper()
	return w.dial(w.client.Host, transport, lab.EchoPort, addrs...)
}

// echo sends some bytes and waits for them.
func (f flow) echo(size int) error { return f.echoWithin(size, lab.Patience) }

// lossTime is how long to wait for an answer that may never come.
const lossTime = time.Second

func (f flow) echoWithin(size int, timeout time.Duration) error {
	_ = f.SetDeadline(time.Now().Add(timeout))
	if _, err := f.Write(make([]byte, size)); err != nil {
		return err
	}
	_, err := io.ReadAtLeast(f, make([]byte, size+100), size) // a datagram starts with the client's address
	return err
}

const trips = 20

// tick is longer than the fast path remembers what conntrack and the routing table said.
const tick = 25 * time.Millisecond

// normalPackets makes some round trips and counts their packets on the nodes' normal paths.
func (w *world) normalPackets(f flow, nodes ...*lab.Node) int {
	w.t.Helper()
	before := fastlab.Forwarded(w.t, nodes...)
	for range trips {
		lab.Must(w.t, f.String(), f.echo(1))
	}
	return fastlab.Forwarded(w.t, nodes...) - before
}

// wantFast waits until no packet of the flows takes the normal path, on any node.
func (w *world) wantFast(flows ...flow) {
	w.t.Helper()
	for _, f := range flows {
		lab.Eventually(w.t, "the fast path carries "+f.String(), func() error {
			if n := w.normalPackets(f, w.Nodes...); n > 0 {
				return fmt.Errorf("%d packets of %d round trips took the normal path", n, trips)
			}
			return nil
		})
	}
}

func (w *world) checkNormal(f flow) error {
	if n := w.normalPackets(f, w.node); n < 2*trips {
		return fmt.Errorf("%s: only %d packets of %d round trips took the normal path", f, n, trips)
	}
	return nil
}

// wantNormal checks that the first node's normal path carries both directions of the flows.
func (w *world) wantNormal(flows ...flow) {
	w.t.Helper()
	for _, f := range flows {
		lab.Must(w.t, "keeping off the fast path", w.checkNormal(f))
	}
}

// wantUsual checks that the flows take the path that the daemons were started with.
func (w *world) wantUsual(flows ...flow) {
	w.t.Helper()
	if w.fast {
		w.wantFast(flows...)
	} else {
		w.wantNormal(flows...)
	}
}

// setOption sets the IPv4 or the IPv6 form of a socket option.
func (w *world) setOption(f flow, v4, v6, value int) {
	w.t.Helper()
	level, option := unix.IPPROTO_IP, v4
	if f.to.Is6() {
		level, option = unix.IPPROTO_IPV6, v6
	}
	raw, err := f.Conn.(syscall.Conn).SyscallConn()
	lab.Must(w.t, "opening the socket", err)
	lab.Must(w.t, "reaching the socket", raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), level, option, value)
	}))
	lab.Must(w.t, "setting an option", err)
}

func addrPort(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }
