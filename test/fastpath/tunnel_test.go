package fastpath

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
)

// proofTime is longer than the programs repeat what the tunnel device did.
const proofTime = 150 * time.Millisecond

// newTunnelWorld has a node with the fast path, and behind the router one that has only the kernel's device.
func newTunnelWorld(t *testing.T, stack lab.Stack, changes ...func(*lab.Node)) *world {
	if fastlab.NoTCX() {
		t.Skip("without tcx the device wraps every packet")
	}
	t.Parallel()
	site := lab.NewSite(t, stack)
	near, far := site.AddNode(site.Near), site.AddNode(site.Far)
	for _, change := range changes {
		change(near)
		change(far)
	}
	w := &world{Cluster: fastlab.StartPodway(t, site), t: t, fast: true, node: near}
	w.restart(far, "--fast-path=false")
	fastlab.WaitForRoutes(t, near, far, owned.Tunnel)
	w.client, w.tunnelled = near.AddPod("client"), far.AddPod("server")
	return w
}

// wantWrapped waits until most packets of a flow, both ways, go past the first node's tunnel device.
func (w *world) wantWrapped(f flow, size int) {
	w.t.Helper()
	lab.Eventually(w.t, "the programs wrap "+f.String(), func() error {
		before := w.node.Link(owned.Tunnel).Attrs().Statistics
		for range trips {
			lab.Must(w.t, f.String(), f.echo(size))
		}
		after := w.node.Link(owned.Tunnel).Attrs().Statistics
		if sent, got := after.TxPackets-before.TxPackets, after.RxPackets-before.RxPackets; sent+got > trips/4 {
			return fmt.Errorf("in %d round trips the device sent %d packets and got %d", trips, sent, got)
		}
		return nil
	})
}

// onWire applies a rule to the tunnel packets that the router forwards, in place of the last one.
func (w *world) onWire(rule string) {
	w.Router.Run("nft", `table inet wire {}; delete table inet wire; table inet wire {
		set ports { type inet_service; flags dynamic; }
		chain through { type filter hook forward priority filter; udp dport 4789 `+rule+`; }; }`)
}

// counted returns the packets that the one counter in a host's table has met.
func counted(h *lab.Host, table string) string {
	return regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(h.Sh("nft list table " + table))[1]
}

// wantSilence waits until a flow gets no answer.
func (w *world) wantSilence(f flow, cause string) {
	w.t.Helper()
	lab.Eventually(w.t, cause+" stops "+f.String(), func() error {
		if err := f.echoWithin(1, lossTime/4); !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("got %w, want silence", err)
		}
		return nil
	})
}

func TestTheTunnelAgreesWithTheKernelsDevice(t *testing.T) {
	t.Parallel()
	t.Run("over IPv4", func(t *testing.T) { checkTunnel(newTunnelWorld(t, lab.DualStack), "ip") })
	t.Run("over IPv6", func(t *testing.T) { checkTunnel(newTunnelWorld(t, lab.IPv6), "ip6") })
	t.Run("both families over IPv6", func(t *testing.T) {
		w := newTunnelWorld(t, lab.DualStack, func(n *lab.Node) {
			n.Sh("ip -4 addr flush dev eth0")
			n.Addrs = n.Addrs[1:]
		})
		checkOffloads(w)
	})
}

// checkTunnel takes the outer family as nft names it.
func checkTunnel(w *world, outer string) {
	udp := w.open(lab.UDP, w.tunnelled.Addrs...)
	checkSourcePorts(w)
	checkOffloads(w)
	for _, f := range udp {
		checkECN(w, f, outer)
	}
	checkPathMTU(w, udp[0])
	checkFilters(w, udp[0], outer)
}

func checkOffloads(w *world) {
	udp, tcp := w.open(lab.UDP, w.tunnelled.Addrs...), w.open(lab.TCP, w.tunnelled.Addrs...)
	for _, offloads := range []string{"on", "off"} {
		// With offloads off, each packet is cut and summed before the wire, and the peer checks the sums.
		for _, h := range []*lab.Host{w.node.Host, w.Nodes[1].Host, w.client.Host, w.tunnelled.Host} {
			h.Sh(strings.ReplaceAll("ethtool -K eth0 tx X rx X tso X gso X", "X", offloads))
		}
		w.Router.Sh("for link in near far; do ethtool -K $link rx " + offloads + "; done")
		for _, f := range slices.Concat(udp, tcp) {
			for _, size := range []int{1, 2, 999, 1300} {
				w.wantWrapped(f, size)
			}
			for range 10 {
				lab.Must(w.t, f.String()+" with offloads "+offloads, f.Exchange(lab.Patience))
			}
		}
	}
	for _, h := range []*lab.Host{w.Nodes[1].Host, w.client.Host, w.tunnelled.Host} {
		if bad := h.Sh("nstat -as | grep -i -e csum -e hdrerr || true"); bad != "" {
			w.t.Errorf("%s got bad packets: %s", h.Name, bad)
		}
	}
}

func checkSourcePorts(w *world) {
	ports := func() int {
		_, elements, _ := strings.Cut(w.Router.Sh("nft list set inet wire ports"), "elements")
		return len(regexp.MustCompile(`\d+`).FindAllString(elements, -1))
	}
	flows := w.open(lab.UDP, slices.Repeat(w.tunnelled.Addrs[:1], 8)...)
	w.wantWrapped(flows[len(flows)-1], 1)
	lab.Eventually(w.t, "each flow has one source port of its own", func() error {
		w.onWire("iifname near udp length 1000-1150 add @ports { udp sport }")
		for _, f := range flows {
			time.Sleep(proofTime) // so that the device sends its first packet
			w.wantWrapped(f, 1000)
		}
		if n := ports(); n < len(flows)-1 || n > len(flows) {
			return fmt.Errorf("%d flows have %d", len(flows), n)
		}
		return nil
	})
}

func checkECN(w *world, f flow, outer string) {
	const ect1, ect0, congested = 1, 2, 3
	inner := map[bool]string{false: "ip", true: "ip6"}[f.to.Is6()]
	w.setOption(f, unix.IP_TOS, unix.IPV6_TCLASS, ect1)
	w.onWire("iifname near udp length 1000-1150 " + outer + " ecn != ect1 counter")
	w.wantWrapped(f, 1000)
	if n := counted(w.Router, "inet wire"); n != "0" {
		w.t.Errorf("%s: %s outer packets lack its ECN bits", f, n)
	}

	setECN(w.tunnelled.Host, inner, "OUTPUT -p udp --sport 7007", ect0)
	w.wantWrapped(f, 1000)
	undo := setECN(w.Router, outer, "FORWARD -i far -m length --length 1000:1200", congested)
	w.client.Run("nft", `table inet test {}; delete table inet test; table inet test {
		chain in { type filter hook input priority 0; udp sport 7007 `+inner+` ecn != ce counter; }; }`)
	for range trips {
		lab.Must(w.t, f.String(), f.echo(1000))
	}
	if n := counted(w.client.Host, "inet test"); n != "0" {
		w.t.Errorf("%s: %s packets lost the congestion mark", f, n)
	}
	undo()
}

// setECN sets the ECN bits of the packets that an iptables rule matches.
func setECN(h *lab.Host, family, match string, bits int) (undo func()) {
	h.Sh(fmt.Sprintf("%stables -t mangle -A %s -j TOS --set-tos %d/3", family, match, bits))
	return func() { h.Sh(family + "tables -t mangle -F") }
}

// checkPathMTU narrows the route to the peer. No larger packet may then leave whole. Then it narrows the link.
func checkPathMTU(w *world, f flow) {
	w.wantWrapped(f, 1300)
	peer, gateway := w.Nodes[1].Addrs[0], map[bool]string{false: "192.168.1.1", true: "fd00:1::1"}[f.to.Is6()]
	w.node.Sh(fmt.Sprintf("ip route add %s via %s mtu lock 1360", peer, gateway))
	time.Sleep(proofTime)
	w.onWire("iifname near meta length > 1360 counter")
	// The device cuts such a packet in two over IPv4, and drops it over IPv6.
	large := w.open(lab.UDP, f.to)[0]
	w.wantWrapped(large, 1)
	for range trips {
		lab.Must(w.t, f.String(), f.echo(1))
		_, _ = large.Write(make([]byte, 1300))
	}
	if n := counted(w.Router, "inet wire"); n != "0" {
		w.t.Errorf("%s packets were larger than the route allows", n)
	}

	w.node.Sh(fmt.Sprintf("ip route del %s; ip link set eth0 mtu 1400", peer))
	lab.Eventually(w.t, "the pod learns of the tunnel's smaller MTU", func() error {
		_, _ = large.Write(make([]byte, 1350))
		if route := w.client.Run("ip", "route", "get", f.to.String()); !strings.Contains(route, "mtu 13") {
			return fmt.Errorf("its route is %s", route)
		}
		return nil
	})
}

func checkFilters(w *world, f flow, outer string) {
	stranger := w.Nodes[1].Addrs[0].Next()
	w.wantWrapped(f, 1)
	w.onWire(fmt.Sprintf("iifname far %s saddr set %s", outer, stranger))
	if err := f.echoWithin(1, lossTime); !errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Errorf("an answer from an address that no Node has: got %v, want silence", err)
	}
	w.onWire("accept")

	w.wantWrapped(f, 1)
	w.node.Run("nft", "table inet site { chain out { type filter hook output priority 0; udp dport 4789 drop; }; }")
	w.wantSilence(f, "the host's firewall")
	w.node.Run("nft", "delete table inet site")

	w.wantWrapped(f, 1)
	w.node.Sh(fmt.Sprintf("ip xfrm policy add src %s dst %s proto udp dir out tmpl proto esp mode transport",
		w.node.Addrs[0], w.Nodes[1].Addrs[0]))
	w.wantSilence(f, "an IPsec policy with no key")
}
