package fastpath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// wantLifetime checks that a connection's entry on the first node has an open connection's timeout.
func (w *world) wantLifetime(conn net.Conn, after string) {
	w.t.Helper()
	if e, err := w.entry(conn); err != nil || e.TimeOut < 3600 {
		w.t.Errorf("after %s the entry of %s is %v (%v)", after, conn.LocalAddr(), e, err)
	}
}

// sendStrayResets has a pod's end of a connection send RSTs that are far outside its window.
func (w *world) sendStrayResets(from *tap, server *net.TCPConn) {
	raw, err := server.SyscallConn()
	lab.Must(w.t, "opening the socket", err)
	const sendQueue = 2
	var next int
	lab.Must(w.t, "reading the sequence number", errors.Join(raw.Control(func(descriptor uintptr) {
		fd := int(descriptor)
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON),
			unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR_QUEUE, sendQueue))
		next, _ = unix.GetsockoptInt(fd, unix.SOL_TCP, unix.TCP_QUEUE_SEQ)
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP))
	}), err))
	for _, distance := range []uint32{1 << 28, 3 << 30} {
		from.send(segment{
			from: addrPort(server.LocalAddr()), to: addrPort(server.RemoteAddr()), ttl: baseTTL, flags: rst,
			seq: uint32(next) + distance,
		})
	}
}

func waitUntilAcknowledged(t *testing.T, sender *net.TCPConn) {
	raw, err := sender.SyscallConn()
	lab.Must(t, "opening the socket", err)
	lab.Eventually(t, "all data is acknowledged", func() (err error) {
		var unacknowledged int
		controlErr := raw.Control(func(fd uintptr) { unacknowledged, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
		if unacknowledged > 0 {
			return fmt.Errorf("%d bytes are not", unacknowledged)
		}
		return errors.Join(err, controlErr)
	})
}

// These cases have real sockets at both ends, and share a world.
func TestEntriesLiveAsLongAsTheirConnections(t *testing.T) {
	w := newWorld(t, true)
	servers := w.servers()
	toDirect := servers[2]
	service := server{toDirect.TCPListener, netip.MustParseAddrPort("10.96.0.80:5001")}
	w.node.Run("nft", fmt.Sprintf(`table ip site {
		chain pre { type nat hook prerouting priority dstnat; ip daddr %s dnat to %s; }
		chain out { type nat hook output priority -100; ip daddr %[1]s dnat to %[2]s; }; }`,
		service.to.Addr(), toDirect.to.Addr()))
	w.node.Sh(fmt.Sprintf("ip route add %s via 192.168.1.1", service.to.Addr()))
	serverTap := newTap(t, w.Nodes[1], w.direct)
	asked := func(p pair) pair {
		lab.Must(t, p.String(), errors.Join(say(p.client, p.server), say(p.server, p.client), say(p.client, p.server)))
		w.wantTimeout(p, 3600, 1<<30)
		return p
	}

	t.Run("a stray RST ends none, carried or not", func(*testing.T) {
		own, err := w.node.DialContext(t.Context(), "tcp", service.to.String())
		lab.Must(t, "connecting from the node", err)
		accepted, err := service.AcceptTCP()
		lab.Must(t, "accepting", err)
		defer own.Close()
		defer accepted.Close()
		for _, p := range []pair{asked(w.connect(service)), asked(pair{own.(*net.TCPConn), accepted})} {
			w.sendStrayResets(serverTap, p.server)
			time.Sleep(tick)
			w.wantLifetime(p.client, "a stray RST")
		}
	})
	t.Run("an ACK to a next hop that the node has forgotten shortens none", func(*testing.T) {
		p := asked(w.connect(service))
		time.Sleep(tick)
		lab.Must(t, "forgetting the next hop", w.node.Netlink.NeighDel(&netlink.Neigh{
			LinkIndex: w.node.Link("eth0").Attrs().Index, IP: w.Nodes[1].Addrs[0].AsSlice(),
		}))
		lab.Must(t, p.String(), say(p.server, p.client))
		waitUntilAcknowledged(t, p.server)
		w.wantLifetime(p.client, "an ACK")
	})
	t.Run("a new daemon says what is carried, and can check an RST", func(*testing.T) {
		p, old := asked(w.connect(service)), w.programs()
		_ = w.node.Daemon.Stop(unix.SIGTERM)
		w.StartDaemon(w.node)
		if status := testkit.Status(t, w.node).FastPath; status.State != "on" {
			t.Errorf("the first status is %+v", status)
		}
		lab.Eventually(t, "every program is new", func() error {
			now := w.programs()
			if slices.ContainsFunc(now, func(id ebpf.ProgramID) bool { return slices.Contains(old, id) }) {
				return fmt.Errorf("the programs were %v and are %v", old, now)
			}
			return nil
		})
		lab.Must(t, p.String(), hangUp(p.server, p.client, unix.ECONNRESET))
		w.wantTimeout(p, 0, closeTimeout)
	})
	t.Run("turning the fast path off shortens none", func(*testing.T) {
		p := asked(w.connect(service))
		w.restart(w.node, "--fast-path=false")
		lab.Eventually(t, "the table is gone", func() error {
			if strings.Contains(w.node.Sh("nft list tables"), owned.FastPathTable) {
				return errors.New("it is there")
			}
			return nil
		})
		lab.Must(t, p.String(), errors.Join(say(p.client, p.server), say(p.server, p.client)))
		waitUntilAcknowledged(t, p.server)
		w.wantLifetime(p.client, "an exchange on the normal path")
	})
}
