package ctl

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// inventory lists all on a node that Podway could change, but forwarding.
func inventory(n *lab.Node) string {
	programs := 0
	_ = n.Do(func() error { // a kernel without tcx has none
		result, err := link.QueryPrograms(link.QueryOptions{
			Target: n.Link("eth0").Attrs().Index, Attach: ebpf.AttachTCXIngress,
		})
		if err == nil {
			programs = len(result.Programs)
		}
		return err
	})
	return fmt.Sprintln(programs, "eBPF programs") + n.Sh(`
		ip -o link 2>/dev/null | cut -d: -f2
		for f in -4 -6; do ip $f route show table all | grep -v -e ^anycast -e fe80; ip $f rule; done
		nft list tables; iptables -S; cat /proc/sys/net/ipv4/conf/eth0/rp_filter
		find `+strings.Join([]string{n.ConfDir, n.BinDir, n.DataDir, owned.RunDir(n.DataDir)}, " ")+
		` 2>/dev/null | sort`)
}

func uninstall(t *testing.T, n *lab.Node, more ...string) outcome {
	t.Helper()
	return run(t, n.Host, append([]string{
		"uninstall", "--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir,
	}, more...)...)
}

func TestUninstallLeavesTheNodeAsItWas(t *testing.T) {
	t.Parallel()
	for _, encryption := range []string{"off", "wireguard"} {
		t.Run("encryption="+encryption, func(t *testing.T) {
			t.Parallel()
			c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack))
			n := c.Nodes[0]
			n.Sh(
				`ip link add pwvlan type bridge; ip route add 198.51.100.0/24 via 192.168.1.1
					ip rule add to 198.51.100.1 table 7
				nft add table inet podway-of-others; iptables -P FORWARD DROP`)
			write(t, filepath.Join(n.ConfDir, "99-other.conflist"), "{}")
			write(t, filepath.Join(n.BinDir, "portmap"), "theirs")
			if encryption == "off" { // else the data folder is Podway's alone, and so is loopback
				write(t, filepath.Join(n.BinDir, "loopback"), "theirs")
				write(t, filepath.Join(n.DataDir, "store", "notes"), "theirs")
			}
			before := inventory(n)

			c.Start("--encryption", encryption)
			pod := n.NewPod("shaped")
			pod.Runtime.CapabilityArgs = map[string]any{
				"portMappings": []map[string]any{{"hostPort": 8080, "containerPort": lab.EchoPort, "protocol": "tcp"}},
				"bandwidth":    map[string]any{"egressRate": 1e9, "egressBurst": 1e6},
			}
			lab.Must(t, "adding a pod", pod.Add())
			uninstall(t, n).want(1, "podwayd runs", "nothing was removed")
			uninstall(t, n, "--data-dir", t.TempDir()).want(1, "another --data-dir", "nothing was removed")
			lab.Must(t, "checking the pod after the refusals", pod.Check())

			_ = n.Daemon.Stop(syscall.SIGKILL)
			write(t, filepath.Join(n.ConfDir, "."+owned.Conflist+".new"), "left by a crash")
			n.Run("nft", "add table inet "+owned.PolicyTable) // a cluster file has no policies
			uninstall(t, n).want(0, "removed link pwv", "removed link pwi", owned.Conflist,
				"Nothing of Podway's is left")
			if diff := cmp.Diff(before, inventory(n)); diff != "" {
				t.Errorf("the node differs (-before +after):\n%s", diff)
			}
			if again := decode[struct{ Removed []string }](uninstall(t, n, "-o", "json").
				want(0)); len(again.Removed) > 0 {
				t.Errorf("the second run removed %q", again.Removed)
			}
		})
	}
}

func TestUninstallCanStay(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "none")
	p := lab.NewHost(t, "clean").
		Start(exec.Command(testkit.Bin("podwayctl"), "uninstall", "--stay", "--cni-conf-dir", dir, "--cni-bin-dir", dir,
			"--data-dir", dir))
	lab.Eventually(t, "it is done", func() error {
		if !strings.Contains(p.Output(), "Nothing of Podway's is left") {
			return fmt.Errorf("it says %q", p.Output())
		}
		return nil
	})
	if time.Sleep(300 * time.Millisecond); p.Exited() {
		t.Error("it did not stay")
	}
	lab.Must(t, "ending it", p.Stop(syscall.SIGTERM))
}

func TestUninstallEmptiesAMountedDataFolder(t *testing.T) {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.IPv4))
	n := c.Nodes[0]
	lab.Must(t, "making the folder", os.Mkdir(n.DataDir, 0o755))
	lab.Must(t, "mounting", syscall.Mount("none", n.DataDir, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = syscall.Unmount(n.DataDir, syscall.MNT_DETACH) })
	c.StartDaemon(n, "--mode", "vxlan")
	n.WaitReady()
	n.AddPod("pod")
	_ = n.Daemon.Stop(syscall.SIGTERM)
	wrong := t.TempDir()
	if o := uninstall(t, n, "--data-dir", wrong).
		want(0, "There was no "+wrong+"/node.json"); strings.Contains(o.out, "Nothing of Podway's is left") {
		t.Errorf("the data folder is still there, but %s", o)
	}
	runProgram(t, n.Host, "env", "PODWAY_DATA_DIR="+n.DataDir, "PODWAY_CNI_CONF_DIR="+n.ConfDir,
		"PODWAY_CNI_BIN_DIR="+n.BinDir,
		testkit.Bin("podwayctl"), "uninstall").want(0)
	if left := n.Run("find", n.DataDir, n.ConfDir, n.BinDir, "-mindepth", "1"); left != "" {
		t.Errorf("these are left:\n%s", left)
	}
}
