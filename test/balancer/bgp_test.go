package balancer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// routerProgram returns a command from the unpacked packages.
func routerProgram(path string, args ...string) *exec.Cmd {
	root := testkit.Path("routers")
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	older, _ := filepath.Glob(root + "/lib/*-linux-gnu")
	cmd := exec.Command(filepath.Join(root, path), args...)
	cmd.Env = append(os.Environ(),
		"LD_LIBRARY_PATH="+strings.Join(append(older, libraries[0], libraries[0]+"/frr"), ":"))
	return cmd
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	lab.Must(t, "writing "+name, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// bird runs on the site's router in AS 65000. It installs what it hears, and sends default routes.
type bird struct {
	t      *testing.T
	socket string
}

func startBird(t *testing.T, router *lab.Host, neighbours map[string]string) bird {
	config := `router id 192.168.1.1; protocol device {}
protocol kernel { merge paths; ipv4 { export where source = RTS_BGP; }; }
protocol kernel { merge paths; ipv6 { export where source = RTS_BGP; }; }
protocol direct { ipv4; ipv6; }
protocol static { ipv4; route 0.0.0.0/0 blackhole; route 198.18.0.0/15 blackhole; }
template bgp node { local as 65000; passive; graceful restart aware; error wait time 1,2;
  ipv4 { import all; export where source = RTS_STATIC; }; ipv6 { import all; export none; }; }
`
	for name, settings := range neighbours {
		config += fmt.Sprintf("protocol bgp %s from node { %s; }\n", name, settings)
	}
	dir, err := os.MkdirTemp("", "bird") // a test's name is too long for a socket
	lab.Must(t, "making a folder", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b := bird{t, filepath.Join(dir, "socket")}
	router.Start(routerProgram("usr/sbin/bird", "-d", "-c", writeFile(t, "bird.conf", config), "-s", b.socket))
	return b
}

func (b bird) ask(command string) string {
	out, _ := routerProgram("usr/sbin/birdc", "-s", b.socket, command).CombinedOutput()
	return string(out)
}

// waitVia waits until the router has a route to a prefix from exactly these neighbours.
func (b bird) waitVia(prefix string, neighbours ...string) {
	b.t.Helper()
	lab.Eventually(b.t, fmt.Sprint("the router has ", prefix, " from ", neighbours), func() error {
		out := b.ask("show route " + prefix)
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
		"node2": `neighbor 192.168.1.12 as 4200000001; password "top secret="`,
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
	if out := b.ask("show route all fd00:10:244:1::/64"); !testkit.ContainsAll(out, "next_hop: fd00:1::11",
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

	t.Log("the router now carries pod addresses, so the tunnel is left")
	testkit.WaitRoutes(t, first.Host, "eth0", r.Nodes[2].Ranges...)
	testkit.WaitRoutes(t, r.Nodes[2].Host, "eth0", first.Ranges...)
	testkit.WaitPromises(t, r.pods)

	t.Log("a stopped daemon's routes stay, and its first update afterwards is complete")
	lab.Must(t, "stopping the daemon", first.Daemon.Stop(syscall.SIGTERM))
	lab.Eventually(t, "the router has noticed", func() error {
		if out := b.ask("show protocols node1"); strings.Contains(out, "Established") {
			return fmt.Errorf("it says %s", out)
		}
		return nil
	})
	b.waitVia(routed4+"/32", "node1", "node2")
	r.back("web", r.pods[1])
	r.StartDaemon(first, r.flags...)
	b.waitVia(routed4+"/32", "node2")
	b.waitVia(first.Ranges[0].String(), "node1")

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
	b.ask("restart node2")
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
	frr := site.Router.Start(routerProgram("usr/lib/frr/bgpd", "--no_zebra", "--skip_runas", "--vty_port=0",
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
