package fastpath

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
)

func TestAMarkedFlowStaysOffTheFastPath(t *testing.T) {
	w := newWorld(t, true)
	peers := slices.Concat(w.local.Addrs, w.direct.Addrs, w.OutsideAddrs)
	w.wantFast(w.open(lab.TCP, peers...)...)
	for _, rule := range []string{
		"tcp dport 7007 meta mark set 0x10",
		"tcp sport 7007 meta mark set 0x10",
		"ct state new ct mark set 0x10",
	} {
		w.node.Run("nft", "table inet site {}; delete table inet site; table inet site { chain pre { type filter "+
			"hook prerouting priority mangle; "+rule+"; }; }")
		w.wantNormal(w.open(lab.TCP, peers...)...)
	}
}

// A VPN, or the VLAN of a load balancer's addresses, is a second link with a routing rule.
func TestAFlowThatARuleSteersStaysOffTheFastPath(t *testing.T) {
	w := newWorld(t, true)
	lab.Cable(w.node.Host, "side0", w.Router, "side0")
	for _, gateway := range lab.Prefixes("192.168.9.1/24", "fd00:9::1/64") {
		w.Router.AddAddr("side0", gateway)
		w.node.AddAddr("side0", netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
		w.node.Run("ip", "route", "add", netip.PrefixFrom(gateway.Addr(), 0).Masked().String(), "via",
			gateway.Addr().String(), "table", "9")
	}
	w.node.Sysctl("ipv4/conf/side0/rp_filter", "2")
	// Without masquerade a flow survives the change of link.
	w.restart(w.node, "--masquerade=false")
	for family, podRange := range w.node.Ranges {
		w.Router.Route(podRange, w.node.Addrs[family])
	}
	running := w.open(lab.TCP, w.OutsideAddrs...)
	w.wantFast(running...)

	for family, flag := range []string{"-4", "-6"} {
		w.node.Run("ip", flag, "rule", "add", "priority", "5270", "from", w.client.Addrs[family].String(), "to",
			w.OutsideAddrs[family].String(), "lookup", "9")
	}
	// IPv4 has to come back the same way, past the node's strict filter. IPv6 returns on the uplink.
	w.Router.Route(netip.PrefixFrom(w.client.Addrs[0], 32), netip.MustParseAddr("192.168.9.2"))
	time.Sleep(tick)
	for _, f := range slices.Concat(running, w.open(lab.TCP, w.OutsideAddrs...)) {
		before := w.sent(w.node, "side0")
		w.wantNormal(f)
		if sent := w.sent(w.node, "side0") - before; sent < trips {
			t.Errorf("%s: the rule's link sent %d of %d packets", f, sent, trips)
		}
	}
	w.wantFast(w.dial(w.local.Host, lab.TCP, lab.EchoPort, w.OutsideAddrs...)...)
}

func TestAFlowFollowsItsPeerIntoTheTunnelAndBack(t *testing.T) {
	w := newWorld(t, true)
	flows := slices.Concat(w.open(lab.TCP, w.direct.Addrs...), w.open(lab.UDP, w.direct.Addrs...))
	w.wantFast(flows...)
	w.Near.Run("nft", countWrapped)
	for _, mode := range []struct{ name, link string }{{"vxlan", owned.Tunnel}, {"auto", "eth0"}} {
		for _, n := range w.Nodes[:2] { // in between, the two directions take different links
			w.restart(n, "--mode="+mode.name)
			for _, f := range flows {
				lab.Must(t, f.String(), f.echo(1))
			}
		}
		fastlab.WaitForRoutes(t, w.Nodes[0], w.Nodes[1], mode.link)
		for _, f := range flows {
			lab.Eventually(t, fmt.Sprint("the fast path carries ", f, " in mode ", mode.name), func() error {
				before := w.wrapped()
				normal := w.normalPackets(f, w.Nodes...)
				if wrapped := w.wrapped() - before; normal > 0 || (wrapped >= trips) != (mode.link == owned.Tunnel) {
					return fmt.Errorf("%d packets took the normal path, and the node sent %d wrapped", normal, wrapped)
				}
				return nil
			})
		}
	}
}

// countWrapped counts the first node's tunnel packets at the switch. Its device misses those that the programs wrap.
const countWrapped = `table netdev wire { chain port {
	type filter hook ingress device port2 priority 0; udp dport 4789 counter; }; }`

func (w *world) wrapped() int {
	count, err := strconv.Atoi(counted(w.Near.Host, "netdev wire"))
	lab.Must(w.t, "reading the counter", err)
	return count
}

func TestAFlowRecoversFromAnOutdatedMACOfItsNextHop(t *testing.T) {
	w := newWorld(t, true)
	for _, family := range []string{"ipv4", "ipv6"} {
		for key, value := range map[string]string{
			"base_reachable_time_ms": "200", "delay_first_probe_time": "1", "retrans_time_ms": "100",
		} {
			w.node.Sysctl(fmt.Sprintf("%s/neigh/eth0/%s", family, key), value)
		}
	}
	// The router must have no cause to ask for the node's MAC, which would give away its own.
	for _, addr := range w.node.Addrs {
		w.Router.Sh(fmt.Sprintf("ip neigh replace %s dev near nud permanent lladdr %s", addr, w.node.Link("eth0").
			Attrs().HardwareAddr))
	}
	flows := w.open(lab.UDP, w.OutsideAddrs...)
	w.wantFast(flows...)
	w.node.Sh("for hop in 192.168.1.1 fd00:1::1; do ip neigh replace $hop dev eth0 nud stale lladdr " +
		"02:00:00:00:00:99; done")
	time.Sleep(tick)
	for _, f := range flows {
		lab.Eventually(t, f.String()+" is answered", func() error { return f.echoWithin(1, lossTime) })
	}
}

func (w *world) sent(n *lab.Node, link string) int {
	return int(n.Link(link).Attrs().Statistics.TxPackets)
}
