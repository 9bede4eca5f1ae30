package balancer

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	lab.Must(t, "writing "+name, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// bird is the site's router.
type bird struct {
	testkit.Bird
	t *testing.T
}

func startBird(t *testing.T, router *lab.Host, neighbours map[string]string) bird {
	return bird{testkit.StartBird(t, router, neighbours), t}
}

// waitVia waits until the router has a route to a prefix from exactly these neighbours.
func (b bird) waitVia(prefix string, neighbours ...string) {
	b.t.Helper()
	lab.Eventually(b.t, fmt.Sprint("the router has ", prefix, " from ", neighbours), func() error {
		out := b.Ask("show route " + prefix)
		if !strings.Contains(out, "ready") || strings.Count(out, "[node") != len(neighbours) ||
			!testkit.ContainsAll(out, neighbours...) {
			return fmt.Errorf("it has %s", out)
		}
		return nil
	})
}

const (
	routedRanges = "--load-balancer-cidr=198.51.100.8/29,2001:db8:9::/125"
	routed4      = "198.51.100.8"
	routed6      = "2001:db8:9::"
)

// routed is three nodes that peer with BIRD: two by eBGP, of which one has a password, and one by iBGP over IPv6.
type routed struct {
	*world
	bird  bird
	pods  []*lab.Pod
	flags []string
}

func newRouted(t *testing.T) *routed {
	r := &routed{world: newWorld(t, lab.NewThreeNodes(t, lab.DualStack), false)}
	r.bird = startBird(t, r.Router, map[string]string{
		"node1": `neighbor 192.168.1.11 as 4200000001; password "top secret="`,
		"node2": `neighbor 192.168.1.12 as 4200000001; password "top secret="; ttl security`,
		"node3": "neighbor fd00:2::13 as 65000; direct",
	})
	r.API.Patch("/api/v1/nodes/node3", `{"metadata":{"annotations":
		{"podway.github.io/bgp-asn":"65000","podway.github.io/bgp-peers":"fd00:2::1=65000"}}}`)
	r.flags = []string{
		routedRanges, "--bgp-asn=4200000001", "--bgp-peer=192.168.1.1=65000", "--bgp-community=64512:7",
		"--bgp-password-file=" + writeFile(t, "passwords", "\ufeff192.168.1.1 = top secret=\r\n\r\n"),
	}
	r.startKubeProxies()
	r.startController(routedRanges)
	r.Start(r.flags...)
	r.pods = r.AddPods()
	r.expose("web", "", "ipFamilyPolicy: RequireDualStack, externalTrafficPolicy: Local")
	r.back("web", r.pods[:2]...)
	r.bird.waitVia(routed4+"/32", "node1", "node2")
	return r
}

// The steps follow docs/bgp.md, on one running cluster.
func TestRoutersLearnRangesAndAddressesAndKeepThemThroughARestart(t *testing.T) {
	t.Parallel()
	r := newRouted(t)
	b, first := r.bird, r.Nodes[0]
	for _, n := range r.Nodes {
		b.waitVia(n.Ranges[0].String(), n.Name)
		b.waitVia(n.Ranges[1].String(), n.Name)
	}
	if out := b.Ask("show route all fd00:10:244:1::/64"); !testkit.ContainsAll(out, "next_hop: fd00:1::11",
		"as_path: 4200000001", "(64512,7)") {
		t.Errorf("the IPv6 range that came over IPv4 is:\n%s", out)
	}
	for family, addr := range []string{routed4, routed6} {
		if seen := waitServed(t, r.Outside, addr); seen != r.OutsideAddrs[family] {
			t.Errorf("the pod saw %s", seen)
		}
	}
	if out := first.Sh("ip route show table all; ss -ltn"); strings.Contains(out, "198.18.") ||
		strings.Contains(out, ":179 ") {
		t.Errorf("the node has installed a route that it heard, or listens:\n%s", out)
	}
	out, _ := first.Try(testkit.Bin("podwayctl"), "status", "--data-dir", first.DataDir)
	if !testkit.ContainsAll(out, "192.168.1.1, AS 65000: established", "4 routes announced") {
		t.Errorf("podwayctl status says:\n%s", out)
	}

	t.Log("a packet to a closed port ends on the node")
	capture := testkit.StartCapture(t, r.Near.Host)
	_, _ = r.Outside.Reach(lab.UDP, netip.AddrPortFrom(netip.MustParseAddr(routed4), 9), lab.Patience/100)
	waitServed(t, r.Outside, routed4)
	toClosedPort := func(f testkit.Frame) bool {
		_, dest := f.Addrs()
		return dest.String() == routed4 && f[23] == syscall.IPPROTO_UDP
	}
	if seen := capture.Count(toClosedPort); seen == 0 || seen > 3 { // the switch sees one frame on each port
		t.Errorf("the switch saw it %d times", seen)
	}

	t.Log("the only endpoint is terminating, and still serves")
	r.backWith("web", terminating, r.pods[2])
	b.waitVia(routed4+"/32", "node3")
	r.back("web", r.pods[:2]...)

	t.Log("a cordoned node withdraws its addresses, unless no other can serve them")
	r.cordon(first, true)
	b.waitVia(routed4+"/32", "node2")
	r.back("web", r.pods[0])
	b.waitVia(routed4+"/32", "node1")
	r.cordon(first, false)
	r.back("web", r.pods[:2]...)
	b.waitVia(routed4+"/32", "node1", "node2")

	t.Log("the router now carries pod addresses, so the tunnel is left")
	testkit.WaitRoutes(t, first.Host, "eth0", r.Nodes[2].Ranges...)
	testkit.WaitRoutes(t, r.Nodes[2].Host, "eth0", first.Ranges...)
	testkit.WaitPromises(t, r.pods)

	t.Log("a stopped daemon's routes stay, and its first update afterwards is complete")
	lab.Must(t, "stopping the daemon", first.Daemon.Stop(syscall.SIGTERM))
	lab.Eventually(t, "the router has noticed", func() error {
		if out := b.Ask("show protocols node1"); strings.Contains(out, "Established") {
			return fmt.Errorf("it says %s", out)
		}
		return nil
	})
	b.waitVia(routed4+"/32", "node1", "node2")
	r.back("web", r.pods[1])
	r.StartDaemon(first, r.flags...)
	b.waitVia(routed4+"/32", "node2")
	b.waitVia(first.Ranges[0].String(), "node1")

	t.Log("a daemon that restarts with no API server announces what it did before")
	mend := r.cutFromAPI(r.Nodes[1])
	lab.Must(t, "stopping the daemon", r.Nodes[1].Daemon.Stop(syscall.SIGTERM))
	b.Ask("restart node2")
	b.waitVia(routed4 + "/32")
	r.StartDaemon(r.Nodes[1], r.flags...)
	b.waitVia(routed4+"/32", "node2")
	b.waitVia(r.Nodes[1].Ranges[0].String(), "node2")
	mend()

	t.Log("a daemon that has lost its ranges goes on, and is not ready; nor is one that has lost BGP")
	second := r.Nodes[1]
	r.restart(second, r.flags[1:]...)
	waitNotReady(t, second, "loadBalancer.cidrs")
	b.Ask("restart node2")
	b.waitVia(routed4+"/32", "node2")
	r.restart(second, routedRanges)
	waitNotReady(t, second, "BGP was turned off")
	r.restart(second, "--release-load-balancer-addresses")
	second.WaitReady()
	lab.Eventually(t, "the node has forgotten the settings", func() error {
		_, err := second.Try("test", "!", "-e", filepath.Join(second.DataDir, owned.BalancerFile))
		return err
	})
	r.restart(second, r.flags...)

	t.Log("a node that leaves withdraws its addresses, and so do all when no endpoint is left")
	r.API.Patch(services+"/web", `{"spec":{"externalTrafficPolicy":"Cluster"}}`)
	b.waitVia(routed4+"/32", "node1", "node2", "node3")
	r.exclude(first, `""`)
	r.API.Patch("/api/v1/nodes/node2",
		`{"spec":{"taints":[{"key":"ToBeDeletedByClusterAutoscaler","effect":"NoSchedule"}]}}`)
	b.waitVia(routed6+"/128", "node3")
	r.back("web")
	b.waitVia(routed4 + "/32")
	r.back("web", r.pods[0])
	b.waitVia(routed4+"/32", "node3")
	r.API.Patch("/api/v1/nodes/node3/status",
		`{"status":{"conditions":[{"type":"Ready","status":"False","message":"node is shutting down"}]}}`)
	b.waitVia(routed4 + "/32")
	b.waitVia(first.Ranges[0].String(), "node1")

	t.Log("a session that drops comes back with all, and deletion and uninstall withdraw all")
	b.Ask("restart node2")
	b.waitVia(r.Nodes[1].Ranges[0].String(), "node2")
	r.API.Delete("/api/v1/nodes/node2")
	b.waitVia(r.Nodes[1].Ranges[0].String())
	lab.Must(t, "stopping the daemon", first.Daemon.Stop(syscall.SIGTERM))
	first.Run(testkit.Bin("podwayctl"), "uninstall", "--data-dir", first.DataDir, "--cni-conf-dir", first.ConfDir,
		"--cni-bin-dir", first.BinDir)
	b.waitVia(first.Ranges[0].String())
}

func TestSessionThatIsDownNamesItsCause(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	for range 4 {
		site.AddNode(site.Near)
	}
	startBird(t, site.Router, map[string]string{
		"node1": `neighbor 192.168.1.11 as 64512; password "right"`,
		"node2": "neighbor 192.168.1.12 as 64999",
		"node3": "neighbor 192.168.1.13 as 64512",
	})
	c := testkit.NewFileCluster(t, site)
	cases := []struct{ peer, more, cause string }{
		{"192.168.1.1=65000", "--bgp-password-file=" + writeFile(t, "password", "wrong\n"), "wrong password"},
		{"192.168.1.1=65000", "--mode=auto", "wrong AS: the router does not expect this node in AS 64512"},
		{"192.168.1.1=65001", "--mode=auto", "wrong AS: the router is in AS 65000"},
		{"192.168.1.11=65000", "--mode=auto", "the connection is refused"},
	}
	for i, n := range c.Nodes {
		c.StartDaemon(n, "--fast-path=false", "--bgp-asn=64512", "--bgp-peer", cases[i].peer, cases[i].more)
	}
	for i, n := range c.Nodes {
		testkit.WaitProblem(t, n, "BGP session", cases[i].cause)
	}
}

func TestNextHopsAreOnTheSessionsLink(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	second := lab.NewLAN(t, "second")
	second.Plug(site.Router, "second", lab.Prefixes("172.30.0.1/24", "fd00:30::1/64", "fe80::8/64")...)
	for _, addrs := range [][]string{{"172.30.0.11/24", "fd00:30::11/64"}, {"fe80::12/64"}} {
		n := site.AddNode(site.Near)
		second.Plug(n.Host, "eth1")
		n.Run("ip", "addr", "flush", "dev", "eth1")
		for _, addr := range lab.Prefixes(addrs...) {
			n.AddAddr("eth1", addr)
		}
	}
	b := startBird(t, site.Router, map[string]string{
		"node1": "neighbor 172.30.0.11 as 64512",
		"node2": `neighbor fe80::12 as 64512; interface "second"; password "secret"; ttl security`,
	})
	c := testkit.NewFileCluster(t, site)
	c.StartDaemon(c.Nodes[0], "--fast-path=false", "--bgp-asn=64512", "--bgp-peer=172.30.0.1=65000")
	c.StartDaemon(c.Nodes[1], "--fast-path=false", "--bgp-asn=64512", "--bgp-peer=fe80::8%eth1=65000",
		"--bgp-password-file="+writeFile(t, "password", "fe80::8=secret"))
	for i, hop := range []string{"fd00:30::11", "fe80::12"} {
		prefix := c.Nodes[i].Ranges[1].String()
		b.waitVia(prefix, c.Nodes[i].Name)
		if out := b.Ask("show route " + prefix); !strings.Contains(out, "via "+hop+" on second") {
			t.Errorf("the route is:\n%s", out)
		}
	}
}

func TestFRRLearnsBothFamilies(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	config := writeFile(t, "bgpd.conf", `log stdout debugging
debug bgp updates in
router bgp 65000
 bgp router-id 192.168.1.1
 no bgp ebgp-requires-policy
 neighbor 192.168.1.11 remote-as 64512
 neighbor 192.168.1.11 passive
 address-family ipv6 unicast
  neighbor 192.168.1.11 activate
`)
	dir := filepath.Dir(config)
	frr := site.Router.Start(testkit.RouterProgram("usr/lib/frr/bgpd", "--no_zebra", "--skip_runas", "--vty_port=0",
		"--config_file", config, "--pid_file", dir+"/pid", "--vty_socket", dir))
	testkit.NewFileCluster(t, site).StartDaemon(n, "--bgp-asn=64512", "--bgp-peer=192.168.1.1=65000")
	lab.Eventually(t, "FRR takes both ranges", func() error {
		out := frr.Output()
		if !testkit.ContainsAll(out, "rcvd 10.244.1.0/24 IPv4", "rcvd fd00:10:244:1::/64 IPv6") ||
			strings.Contains(out, "DENIED") {
			return fmt.Errorf("it says %s", out)
		}
		return nil
	})
}
