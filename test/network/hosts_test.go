package network

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestPodsLeaveWithTheAddressThatTheNodeItselfUses(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	lab.Cable(n.Host, "fabric", site.Router, "leaf")
	n.Sh(`ip link del eth0; ip addr add 192.168.9.11/32 dev lo; ip addr add fd00:9::11/128 dev lo
		ip addr add 100.64.0.1/31 dev fabric; ip addr add fe80::11/64 dev fabric nodad
		ip route add default via 100.64.0.0 src 192.168.9.11
		ip -6 route add default via fe80::1 dev fabric src fd00:9::11`)
	site.Router.Sh(`ip addr add 100.64.0.0/31 dev leaf; ip addr add fe80::1/64 dev leaf nodad
		ip route add 192.168.9.11 via 100.64.0.1; ip route add fd00:9::11 via fe80::11 dev leaf`)
	for i, own := range lab.Prefixes("192.168.9.11/32", "fd00:9::11/128") {
		n.Addrs[i] = own.Addr()
	}
	pod := testkit.NewFileCluster(t, site).Start().AddPods()[0]
	for family, outside := range site.OutsideAddrs {
		wantSeen(t, pod.Host, echo(outside), n.Addrs[family])
	}
	site.Router.Serve(lab.EchoPort)
	link := lab.Prefixes("100.64.0.0/31")[0].Addr()
	wantSeen(t, pod.Host, echo(link), link.Next())
}

func TestRoutingRuleThatComesBeforePodwaysIsNamed(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	n := c.Nodes[0]
	n.Sh(`ip rule add from 192.168.1.11 lookup 102; ip route add 198.51.100.0/24 via 192.168.1.1 table 102
		ip rule add from 192.168.1.11 lookup 101; ip route add default via 192.168.1.1 table 101`)
	testkit.WaitProblem(t, n, `"1118: from 192.168.1.11 lookup 101"`, "ip rule del priority 1118")
	if problems := testkit.Status(t, n).Problems; len(problems) != 1 {
		t.Errorf("a rule that captures no pod is named too: %v", problems)
	}
	n.Sh("ip rule del priority 1118; ip rule add priority 2000 from 192.168.1.11 lookup 101")
	testkit.WaitWell(t, n)
	testkit.WaitPromises(t, pods)
}

func TestDirectModeUsesTheGatewayOfAnUplinkWithASingleAddress(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	n, peer := site.AddNode(site.Near), site.AddNode(site.Far)
	lab.Cable(n.Host, "public", lab.NewHost(t, "internet"), "eth0")
	n.Sh(`ip addr flush dev eth0; ip addr add 192.168.1.11/32 dev eth0; ip route add 192.168.1.1 dev eth0
		ip addr add 198.51.100.2/24 dev public; ip route add default via 198.51.100.1`)
	for _, node := range site.Nodes {
		site.Router.Route(node.Ranges[0], node.Addrs[0])
	}
	c := testkit.NewFileCluster(t, site)
	c.StartDaemon(n, "--mode=direct")
	testkit.WaitProblem(t, n, "eth0 has no route to node node2")
	n.Sh("ip route add 192.168.0.0/16 via 192.168.1.1")
	c.StartDaemon(peer, "--mode=direct")
	peer.WaitReady()
	n.WaitReady()
	testkit.WaitRoutes(t, n.Host, uplink, peer.Ranges...)
	testkit.WaitPromises(t, c.AddPods())
}

func TestTunnelComesOnceAnotherDeviceLetsGoOfThePort(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	n := site.Nodes[0]
	n.Sh("ip link add other type vxlan dstport 4789 external; ip link set other up")
	c := testkit.NewFileCluster(t, site).Start()
	testkit.WaitProblem(t, n, "UDP port 4789")
	n.Sh("ip link del other")
	testkit.WaitRoutes(t, n.Host, tunnel, c.Nodes[2].Ranges...)
	if out := n.Daemon.Output(); testkit.ContainsAll(out, "backstop") {
		t.Errorf("only the periodic comparison found it:\n%s", out)
	}
	testkit.WaitPromises(t, c.AddPods())
}

func TestForbiddenTunDeviceIsNamedWithTheRemedy(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	if _, err := n.Try("ip", "link", "add", "trial", "type", "wireguard"); err == nil {
		t.Skip("the kernel has WireGuard, so the device is not needed")
	}
	// A mount without devices refuses the open, as a runtime's device rules do.
	script := filepath.Join(t.TempDir(), "confined")
	lab.Must(t, "writing a script", os.WriteFile(script, []byte(`mount --bind /dev/net/tun /dev/net/tun
		mount -o remount,bind,nodev /dev/net/tun; exec "$@"`), 0o644))
	n.Start(exec.Command("unshare", "--mount", "sh", "-e", script, testkit.Bin("podwayd"), encrypt, "--node-name",
		n.Name,
		"--cluster-file", c.File, "--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir))
	testkit.WaitProblem(t, n, "device rules forbid /dev/net/tun", "modprobe wireguard", "runc 1.2.0")
}

func TestOneListOfUplinksServesAMixedFleetAndAnnotationsOverrideIt(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	storage := lab.NewLAN(t, "storage")
	for i, name := range []string{"bond0", "enp3s0", "wire"} {
		storage.Plug(site.Nodes[i].Host, name, lab.Prefixes(fmt.Sprintf("172.30.0.%d/24", 11+i))...)
	}
	c := testkit.NewCluster(t, site).Start("--iface", "bond0, en*, 172.30.0.0/24")
	wantUplink := func(n *lab.Node, link string, mtu int) {
		testkit.WaitStatus(t, n, "uses "+link, func(s testkit.DaemonStatus) bool {
			return s.Underlay.Link == link && s.MTU == mtu
		})
	}
	for i, name := range []string{"bond0", "enp3s0", "wire"} {
		wantUplink(c.Nodes[i], name, 1450)
	}
	pods := c.AddPods()
	testkit.WaitRoutes(t, c.Nodes[0].Host, "bond0", c.Nodes[2].Ranges...)
	testkit.WaitPromises(t, pods)

	set := func(n *lab.Node, annotations string) {
		c.API.Patch(nodes+n.Name, `{"metadata":{"annotations":{`+annotations+`}}}`)
	}
	for _, n := range c.Nodes {
		set(n, `"podway.github.io/iface":"eth0","podway.github.io/mtu":" 1400 "`)
		wantUplink(n, uplink, 1400)
	}
	testkit.WaitPromises(t, pods)
	set(c.Nodes[0], `"podway.github.io/iface":"eth[","podway.github.io/mtu":"100"`)
	c.API.WaitEvent("node1", `"eth[" is not a link's name`, `"100" is not a number from 576`)
	wantUplink(c.Nodes[0], "bond0", 1450)
}
