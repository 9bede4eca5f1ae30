package upgrade

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestWhatTheFirstReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	c := &cluster{Cluster: testkit.NewFileCluster(t, site), t: t}
	start := func(b build) {
		n.StartDaemon(filepath.Join(b.binDir, "podwayd"), "--cluster-file", c.File, "--encryption=wireguard")
		n.WaitReady()
	}
	start(released("first-release"))
	web, gone := n.NewPod("web"), n.AddPod("gone")
	web.Runtime.CapabilityArgs = lab.HostPort(hostPort)
	lab.Must(t, "adding a pod", web.Add())
	key := testkit.Status(t, n).Encryption.PublicKey
	lab.Must(t, "stopping podwayd", n.Daemon.Stop(syscall.SIGTERM))
	if !bytes.Contains(c.read(filepath.Join(n.DataDir, "sysctls.json")), []byte("rp_filter")) {
		t.Fatal("the set-up needs the release to have recorded a sysctl")
	}

	start(workingTree())
	if got := testkit.Status(t, n).Encryption.PublicKey; got != key || key == "" {
		t.Errorf("the node's key is %q, and was %q", got, key)
	}
	lab.Must(t, "deleting a pod of the release", gone.Del())
	fresh := n.AddPod("fresh")
	if slices.Contains(web.Addrs, fresh.Addrs[0]) {
		t.Errorf("%s was issued twice", fresh.Addrs[0])
	}
	c.pods = map[*lab.Node][]*lab.Pod{n: {web, fresh}}
	c.wantLeases(n)
	_, err := c.Outside.Reach(lab.TCP, netip.AddrPortFrom(n.Addrs[0], hostPort), lab.Patience)
	lab.Must(t, "reaching the release's hostPort", err)

	lab.Must(t, "stopping podwayd", n.Daemon.Stop(syscall.SIGTERM))
	n.Run(testkit.Bin("podwayctl"), "uninstall", "--data-dir", n.DataDir, "--cni-conf-dir", n.ConfDir,
		"--cni-bin-dir", n.BinDir)
	if got := n.Sh("cat /proc/sys/net/ipv4/conf/eth0/rp_filter"); strings.TrimSpace(got) != "1" {
		t.Errorf("after uninstalling, rp_filter is %s and not what the release had recorded", got)
	}
}
