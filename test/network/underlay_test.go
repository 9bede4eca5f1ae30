package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/ipv6"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestNodeKeepsTheDefaultRouteThatARouterAdvertised(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	n.Sh("ip -6 route del default")
	lab.Eventually(t, "the advertisement is taken", func() error {
		err := c.Router.Do(func() error {
			conn, err := net.ListenPacket("ip6:58", "::")
			if err != nil {
				return err
			}
			defer conn.Close()
			const lifetime = 7 // times 256 seconds
			_, err = ipv6.NewPacketConn(conn).WriteTo([]byte{134, 0, 0, 0, 64, 0, lifetime, 0, 0, 0, 0, 0, 0, 0, 0, 0},
				&ipv6.ControlMessage{HopLimit: 255, IfIndex: c.Router.Link("near").Attrs().Index},
				&net.IPAddr{IP: net.IPv6linklocalallnodes})
			return err
		})
		if out := n.Sh("ip -6 route show default"); err == nil && !strings.Contains(out, "proto ra") {
			err = fmt.Errorf("the default route is %q", out)
		}
		return err
	})
	c.Start()
	if out := n.Sh("ip -6 route show default"); !strings.Contains(out, "proto ra") {
		t.Fatalf("with forwarding on, the default route is %q", out)
	}
	wantSeen(t, n.AddPod("pod").Host, echo(c.OutsideAddrs[1]), n.Addrs[1])
}

// A kernel with no VXLAN takes the same way through the daemon; "make test-vm" boots one.
func TestWithNoTunnelPeersOnTheSameLinkStillWork(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.DualStack)
	for _, n := range site.Nodes {
		n.Serve(4789)
	}
	c := testkit.NewFileCluster(t, site).Start()
	testkit.WaitProblem(t, c.Nodes[0], "UDP port 4789", "--vxlan-port")
	testkit.WaitProblem(t, c.Nodes[0], "node3 is unreachable")
	testkit.WaitPromises(t, c.AddPods()[:2])
}

func TestFloatingAddressNeverBecomesTheTunnelsSource(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	n, floating := c.Nodes[0], netip.MustParsePrefix("192.168.1.200/32")
	n.Sh("ip addr add 192.168.1.200/32 dev eth0; ip route replace default via 192.168.1.1 src 192.168.1.200")
	capture := testkit.StartCapture(t, c.Router)
	testkit.WaitPromises(t, pods)
	restart(c, n, "--iface", uplink)
	testkit.WaitPromises(t, pods)
	if count := capture.Count(testkit.From(floating)); count > 0 {
		t.Errorf("%d packets came from the floating address", count)
	}
}

func TestPodRoutesWinOverAVPNThatCapturesEverything(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	for _, n := range c.Nodes {
		n.Sh(`ip link add vpn type veth peer name vpn-end; ip link set vpn up; ip link set vpn-end up
			for f in -4 -6; do ip $f route add default dev vpn table 52; ip $f rule add priority 5270 lookup 52; done`)
	}
	testkit.WaitPromises(t, pods)
	if _, err := pods[0].Reach(lab.TCP, echo(c.OutsideAddrs[0]), brief); err == nil {
		t.Error("traffic to the outside went past the VPN")
	}
}

func TestChangedMTUAndModeConvergeWithNoPodRestarted(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	c.Router.Sh("ip link set near mtu 1400; ip link set far mtu 1400")
	for _, n := range c.Nodes {
		n.Sh("ip link set eth0 mtu 1400")
	}
	for _, n := range c.Nodes {
		testkit.WaitStatus(t, n, "has the new MTU", func(s testkit.DaemonStatus) bool { return s.MTU == 1350 })
	}
	fresh := c.Nodes[0].AddPod("fresh")
	if mtu := fresh.Link("eth0").Attrs().MTU; mtu != 1350 {
		t.Errorf("a new pod has MTU %d", mtu)
	}
	pods = append(pods, fresh)
	testkit.WaitPromises(t, pods)
	flows := streams(t, pods[:2])
	for _, step := range [][2]string{{"vxlan", tunnel}, {"direct", uplink}, {"auto", uplink}} {
		for _, n := range c.Nodes[:2] {
			restart(c, n, "--mode", step[0])
		}
		testkit.WaitRoutes(t, c.Nodes[0].Host, step[1], c.Nodes[1].Ranges...)
		testkit.WaitPromises(t, pods[:2])
	}
	wantNoLoss(t, flows...)
	testkit.WaitPromises(t, pods)
}

func TestAnnotationSetsTheTunnelEndpoint(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	a, b := site.AddNode(site.Near), site.AddNode(site.Far)
	site.Router.Sysctl("ipv4/ip_forward", "0") // the sites are joined by the VPN alone
	lab.Cable(a.Host, "vpn", b.Host, "vpn")
	c := testkit.NewFileCluster(t, site)
	for i, n := range c.Nodes {
		endpoint := fmt.Sprint("100.64.0.", i+1)
		n.Sh("ip link set vpn mtu 1400; ip addr add " + endpoint + "/24 dev vpn")
		annotate(t, c, n, "podway.github.io/endpoint", endpoint)
	}
	testkit.WaitPromises(t, c.Start().AddPods())
	if mtu := testkit.Status(t, a).MTU; mtu != 1350 {
		t.Errorf("the MTU is %d, and does not follow the VPN's", mtu)
	}
}

// annotate gives a node in the cluster file its only annotation.
func annotate(t *testing.T, c *testkit.Cluster, n *lab.Node, key, value string) {
	name := "{name: " + n.Name + ", "
	write(t, c.File, []byte(strings.Replace(string(read(t, c.File)), name,
		fmt.Sprintf("%sannotations: {%s: %q}, ", name, key, value), 1)))
}
