package fastpath

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
)

// entry returns the first node's conntrack entry of a connection.
func (w *world) entry(conn net.Conn) (*netlink.ConntrackFlow, error) {
	from, family := addrPort(conn.LocalAddr()), netlink.InetFamily(unix.AF_INET6)
	if from.Addr().Is4() {
		family = unix.AF_INET
	}
	protocol := map[string]uint8{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}[conn.LocalAddr().Network()]
	entries, err := w.node.Netlink.ConntrackTableList(netlink.ConntrackTable, family)
	for _, e := range entries {
		if e.Forward.Protocol == protocol && e.Forward.SrcPort == from.Port() &&
			e.Forward.SrcIP.Equal(from.Addr().AsSlice()) {
			return e, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("conntrack has no entry from %s", from), err)
}

func TestABusyFlowOutlivesItsTimeout(t *testing.T) {
	const timeout = 5
	onAndOff(t, func(t *testing.T, w *world) {
		w.node.Sysctl("netfilter/nf_conntrack_tcp_timeout_established", fmt.Sprint(timeout))
		w.node.Sysctl("netfilter/nf_conntrack_udp_timeout_stream", fmt.Sprint(timeout))
		// An entry that expired would come back with another masqueraded port.
		flows := slices.Concat(w.open(lab.UDP, w.OutsideAddrs...), w.open(lab.TCP, w.OutsideAddrs...))
		// round keeps every flow busy, and returns their ports and the packets on the normal path.
		round := func() (ports []uint16, normal int) {
			for _, f := range flows {
				normal += w.normalPackets(f, w.node)
				e, err := w.entry(f)
				lab.Must(t, f.String(), err)
				if ports = append(ports, e.Reverse.DstPort); e.TimeOut > timeout && w.fast && normal == 0 {
					t.Fatalf("%s: its entry has outgrown the node's timeout: %v", f, e)
				}
			}
			return ports, normal
		}
		first, _ := round()
		lab.Eventually(t, "the flows take their usual path", func() error {
			if _, normal := round(); w.fast != (normal == 0) {
				return fmt.Errorf("%d packets took the normal path", normal)
			}
			return nil
		})
		for start := time.Now(); time.Since(start) < (timeout+2)*time.Second; time.Sleep(200 * time.Millisecond) {
			if ports, normal := round(); !slices.Equal(ports, first) || w.fast != (normal == 0) {
				t.Fatalf("the ports were %v and are %v, and %d packets took the normal path", first, ports, normal)
			}
		}
	})
}

// transfer sends bytes one way.
func transfer(from, to net.Conn, size int64) error {
	sent := make(chan error, 1)
	go func() {
		var err error
		for chunk, left := make([]byte, 1<<18), size; left > 0 && err == nil; left -= int64(len(chunk)) {
			_, err = from.Write(chunk)
		}
		sent <- err
	}()
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(to, size), make([]byte, 1<<18))
	return errors.Join(err, <-sent)
}

// Conntrack misses the data, so the sequence number of a closing packet seems
// to lie far ahead after 5 GiB and far behind after 3. kube-proxy drops what
// conntrack calls invalid.
func TestAConnectionThroughAClusterIPClosesAfterGigabytes(t *testing.T) {
	w := newWorld(t, true)
	service := fastlab.Service{
		Name: "bulk", Port: 80, TargetPort: 5001, Backends: w.direct.Addrs,
		ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.80"), netip.MustParseAddr("fd00:10:96::80")},
	}
	fastlab.StartProxies(t, w.Site, service)
	var listener net.Listener
	lab.Must(t, "listening", w.direct.Do(func() (err error) {
		listener, err = net.Listen("tcp", "[::]:5001")
		return err
	}))
	defer listener.Close()
	w.wantFast(w.open(lab.TCP, w.direct.Addrs...)...)

	for _, c := range []struct {
		family, gibibytes int
		reset             bool
	}{{0, 5, false}, {1, 5, true}, {0, 3, true}} {
		client, err := w.client.DialContext(t.Context(), "tcp",
			netip.AddrPortFrom(service.ClusterIPs[c.family], service.Port).String())
		lab.Must(t, "connecting", err)
		server, err := listener.Accept()
		lab.Must(t, "accepting", err)
		_ = client.SetDeadline(time.Now().Add(5 * lab.Patience))
		_ = server.SetDeadline(time.Now().Add(5 * lab.Patience))

		before := fastlab.Forwarded(t, w.Nodes...)
		lab.Must(t, "transferring", transfer(server, client, int64(c.gibibytes)<<30))
		if n := fastlab.Forwarded(t, w.Nodes...) - before; n > 100 {
			t.Errorf("%+v: %d packets took the normal path", c, n)
		}

		want := io.EOF
		if c.reset {
			want = unix.ECONNRESET
			lab.Must(t, "asking for a reset", server.(*net.TCPConn).SetLinger(0))
		}
		lab.Must(t, "closing", server.Close())
		_ = client.SetDeadline(time.Now().Add(lab.Patience))
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("%+v: the client got %v, want %v", c, err, want)
		}
		_ = client.Close()
		lab.Eventually(t, "conntrack knows that the connection is over", func() error {
			if e, _ := w.entry(client); e != nil && e.TimeOut > 300 { // the longest that a kernel keeps it after an RST
				return fmt.Errorf("its entry is %v", e)
			}
			return nil
		})
	}
}

func TestAPortThatWasResetReachesTheNewBackend(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		service := netip.MustParseAddrPort("10.96.0.80:7007")
		lead := func(to *lab.Pod) {
			w.node.Run("nft", fmt.Sprintf(`table ip site {}; delete table ip site
				table ip site { chain pre { type nat hook prerouting priority dstnat; ip daddr %s dnat to %s; }; }`,
				service.Addr(), to.Addrs[0]))
		}
		lead(w.direct)
		f := w.open(lab.TCP, service.Addr())[0]
		w.wantUsual(f)
		lab.Must(t, "asking for a reset", f.Conn.(*net.TCPConn).SetLinger(0))
		lab.Must(t, "closing", f.Close())

		w.direct.Stop()
		lead(w.tunnelled)
		lab.Must(t, "connecting from the same port", w.client.Do(func() error {
			conn, err := (&net.Dialer{LocalAddr: f.LocalAddr(), Timeout: lab.Patience}).Dial("tcp", service.String())
			if err == nil {
				err = conn.Close()
			}
			return err
		}))
	})
}
