package fastpath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

// imitate sends a datagram with a flow's addresses and ports from another host of the lab.
func (w *world) imitate(from *lab.Host, f flow) {
	w.t.Helper()
	dialer := net.Dialer{LocalAddr: f.LocalAddr(), Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1)
		}), err)
	}}
	lab.Must(w.t, "imitating "+f.String(), from.Do(func() error {
		conn, err := dialer.Dial("udp", f.RemoteAddr().String())
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write([]byte("imitation"))
		return err
	}))
}

// wantNoAnswer checks that no echo waits for the flow: the answer to a new datagram is the first to come.
func (w *world) wantNoAnswer(f flow, to string) {
	w.t.Helper()
	if err := f.Exchange(lab.Patience); err != nil {
		w.t.Errorf("%s, after %s: %v", f, to, err)
	}
}

func TestAPodCannotBorrowAnothersFlow(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		intruder := w.node.AddPod("intruder")
		w.wantUsual(w.dial(intruder.Host, lab.TCP, lab.EchoPort, w.direct.Addrs...)...)
		for _, f := range w.open(lab.UDP,
			slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs, w.OutsideAddrs)...) {
			w.wantUsual(f)
			w.imitate(intruder.Host, f)
			w.wantNoAnswer(f, "another pod's datagram")
		}
	})
}

func TestAFlowIsCarriedOnlyFromTheLinkThatTheFirewallAllowed(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		w.node.Run("nft", `table inet site { chain pre { type filter hook prerouting priority raw;
			iifname eth0 ip saddr { 10.244.1.0/24, 10.244.3.0/24 } drop
			iifname eth0 ip6 saddr { fd00:10:244:1::/64, fd00:10:244:3::/64 } drop; }; }`)
		for family, podRange := range w.node.Ranges {
			w.Router.Route(podRange, w.node.Addrs[family])
			lab.Must(t, "resolving the node", w.Router.ReachUntranslated(w.node.Addrs[family], lab.Patience))
		}
		for _, f := range slices.Concat(w.open(lab.UDP, w.local.Addrs...),
			w.dial(w.tunnelled.Host, lab.UDP, lab.EchoPort, w.local.Addrs...)) {
			w.wantUsual(f)
			w.imitate(w.Router, f)
			w.wantNoAnswer(f, "a datagram from the LAN")
		}
	})
}

func TestAHarmlessFlowToTheTunnelPortOpensNoWayForTunnelPackets(t *testing.T) {
	const tunnelPort = 4789
	w := newWorld(t, true)
	w.Outside.Serve(tunnelPort)
	flows := w.dial(w.client.Host, lab.UDP, tunnelPort, w.OutsideAddrs...)
	w.wantFast(w.open(lab.UDP, w.OutsideAddrs...)...) // by now the older flows are assured too
	for _, f := range flows {
		w.wantNormal(f)
		_, err := f.Write([]byte{8, 0, 0, 0, 0, 0, owned.VNI, 0})
		lab.Must(t, "sending a VXLAN header", err)
		w.wantNoAnswer(f, "a VXLAN header")
	}
}

func TestDeletingTheConntrackEntryHandsAFlowBackToTheFirewall(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		flows := w.open(lab.TCP, w.direct.Addrs...)
		w.wantUsual(flows...)
		w.node.Run("nft",
			`table inet site { chain through { type filter hook forward priority filter;
				ct state established accept; drop; }; }`)
		w.wantUsual(flows...)
		lab.Must(t, "flushing conntrack", w.node.Netlink.ConntrackTableFlush(netlink.ConntrackTable))
		time.Sleep(tick)
		for _, f := range flows {
			if err := f.echoWithin(1, lossTime); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: got %v, want silence", f, err)
			}
		}
	})
}

func TestBandwidthLimitsHold(t *testing.T) {
	const rate, burst, size = 8_000_000, 800_000, 600_000 // bits a second, bits, bytes
	const least = (size*8 - burst) * time.Second / rate
	wantSlow := func(t *testing.T, f flow) {
		start := time.Now()
		for range size / 30_000 {
			lab.Must(t, f.String(), f.echo(30_000))
		}
		if took := time.Since(start); took < least*9/10 {
			t.Errorf("%s: %d bytes took %v, and the limit allows no less than %v", f, size, took, least)
		}
	}
	onAndOff(t, func(t *testing.T, w *world) {
		for _, direction := range []string{"ingress", "egress"} {
			limited := w.node.NewPod("limited")
			limited.Runtime.CapabilityArgs = map[string]any{
				"bandwidth": map[string]int{direction + "Rate": rate, direction + "Burst": burst},
			}
			lab.Must(t, "adding a pod", limited.Add())
			// Once a later pod is on the fast path, the daemon has seen this one too.
			w.wantUsual(w.open(lab.TCP, w.node.AddPod("later").Addrs[0])...)
			for _, f := range slices.Concat(w.open(lab.TCP, limited.Addrs[0]),
				w.dial(w.direct.Host, lab.TCP, lab.EchoPort, limited.Addrs[1])) {
				w.wantNormal(f)
				wantSlow(t, f)
			}
		}

		f := w.open(lab.TCP, w.local.Addrs[0])[0]
		w.wantUsual(f)
		w.node.Sh(fmt.Sprintf("tc qdisc add dev %s root tbf rate %d burst %d latency 1s", w.veth(f.to), rate, burst/8))
		lab.Eventually(t, "a limit set by hand is noticed", func() error { return w.checkNormal(f) })
		wantSlow(t, f)
	})
}

// veth names the first node's link to one of its pods.
func (w *world) veth(pod netip.Addr) string {
	routes, err := w.node.Netlink.RouteGet(pod.AsSlice())
	lab.Must(w.t, "finding the route", err)
	link, err := w.node.Netlink.LinkByIndex(routes[0].LinkIndex)
	lab.Must(w.t, "finding the link", err)
	return link.Attrs().Name
}

func TestEncryptionEndsTheFlowsThatWereCarriedInClear(t *testing.T) {
	w := newWorld(t, true)
	local := w.open(lab.TCP, w.local.Addrs...)
	remote := slices.Concat(w.open(lab.UDP, w.direct.Addrs...),
		w.dial(w.direct.Host, lab.UDP, lab.EchoPort, w.client.Addrs...))
	w.wantFast(slices.Concat(local, remote)...)

	w.restart(w.node, "--encryption=wireguard") // its peers have no key
	w.wantFast(local...)
	for _, pod := range []*lab.Pod{w.client, w.direct} {
		pod.Run("nft", `table inet test { chain in { type filter hook input priority 0; udp dport 7007 counter; }; }`)
	}
	for _, f := range remote {
		_ = f.echoWithin(1, lossTime/4)
	}
	for _, pod := range []*lab.Pod{w.client, w.direct} {
		if counted := pod.Sh("nft list table inet test"); !strings.Contains(counted, "packets 0 ") {
			t.Errorf("%s received datagrams in clear:\n%s", pod.Name, counted)
		}
	}
}
