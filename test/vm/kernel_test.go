//go:build vm

package vm

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestWithoutVXLANPeersOnTheSameLinkWork(t *testing.T) {
	found, _ := filepath.Glob(modulesDir + "/*/kernel/drivers/net/vxlan/vxlan.ko*")
	if len(found) != 1 {
		t.Fatalf("the vxlan module is at %q", found)
	}
	lab.Must(t, "hiding the module", os.Rename(found[0], modulesDir+"/hidden"))
	restore := func() { _ = os.Rename(modulesDir+"/hidden", found[0]) }
	defer restore()
	if err := unix.DeleteModule("vxlan", 0); !errors.Is(err, unix.ENOENT) {
		lab.Must(t, "unloading the module", err)
	}
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	pods, first := c.AddPods(), c.Nodes[0]
	testkit.WaitProblem(t, first, "only peers on the same link", "modprobe vxlan")
	testkit.WaitProblem(t, first, "node3 is unreachable")
	testkit.WaitPromises(t, pods[:2])

	restore()
	first.Run("busybox", "insmod", found[0])
	testkit.WaitPromises(t, pods)
	testkit.WaitWell(t, first)
}

const encrypt = "--encryption=wireguard"

// startEncrypted returns two nodes that use the kernel's WireGuard.
func startEncrypted(t *testing.T) *testkit.Cluster {
	c := testkit.NewFileCluster(t, twoNodes(t)).Start(encrypt)
	file, err := os.ReadFile(c.File)
	lab.Must(t, "reading the cluster file", err)
	for _, n := range c.Nodes {
		status := testkit.Status(t, n).Encryption
		if kind := n.Link(owned.WireGuard).Type(); kind != "wireguard" || status.InProcess {
			t.Fatalf("the device is of type %s, and the daemon says %+v", kind, status)
		}
		name := "name: " + n.Name + ","
		file = []byte(strings.Replace(string(file), name, fmt.Sprintf(
			`%s annotations: {podway.github.io/node: '{"version": 1, "ranges": ["%s", "%s"], "publicKey": %q}'},`, name,
			n.Ranges[0], n.Ranges[1], status.PublicKey), 1))
	}
	_, err = atomicfile.Write(c.File, file, 0o644)
	lab.Must(t, "sharing the keys", err)
	return c
}

func TestKernelWireGuardLosesNoPacketWhileTheDaemonRestarts(t *testing.T) {
	c := startEncrypted(t)
	pods := c.AddPods()
	capture := testkit.StartCapture(t, c.Near.Host)
	testkit.WaitPromises(t, pods)
	if n := capture.Count(testkit.Frame.HasPayload); n > 0 {
		t.Errorf("the LAN saw %d frames in clear", n)
	}

	stream := testkit.StartStream(t, pods[0].Host, pods[1].Addrs[0])
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		n := c.Nodes[i]
		_ = n.Daemon.Stop(signal)
		stream.Flow()
		c.StartDaemon(n, encrypt)
		n.WaitReady()
	}
	if lost := stream.Stop(); lost > 0 {
		t.Errorf("%d packets were lost", lost)
	}

	// Unlike wireguard-go's, this device is still there for the next daemon to remove.
	for _, n := range c.Nodes {
		_ = n.Daemon.Stop(syscall.SIGKILL)
	}
	c.Start() // both at once: neither is ready while the other still encrypts
	testkit.WaitPromises(t, pods)
	if _, err := c.Nodes[0].Netlink.LinkByName(owned.WireGuard); err == nil {
		t.Error("the device outlives encryption")
	}
}

func TestNeighbourTableHoldsMorePeersThanItsDefaultLimit(t *testing.T) {
	const peers = 1200 // the limit is 1024
	dir := t.TempDir()
	n := &lab.Node{
		Host: lab.AdoptHost(t, "first", firstNamespace), Addrs: []netip.Addr{netip.MustParseAddr("172.16.0.1")},
		Ranges:  lab.Prefixes("10.0.0.0/24"),
		ConfDir: filepath.Join(dir, "net.d"), BinDir: filepath.Join(dir, "bin"), DataDir: filepath.Join(dir, "data"),
	}
	// One host answers for all the peers' addresses and pod ranges.
	others := lab.NewHost(t, "others")
	lab.Cable(n.Host, "eth0", others, "eth0")
	n.AddAddr("eth0", netip.MustParsePrefix("172.16.0.1/16"))
	others.Sh("ip addr add 172.16.0.2/16 dev eth0; ip route add local 172.16.128.0/17 dev lo")
	others.Sh("for i in 1 2 3 4 5; do ip route add local 10.$i.0.0/16 dev lo; done")
	others.Route(n.Ranges[0], n.Addrs[0])
	nodes := []*lab.Node{n}
	for i := range peers {
		high, low := byte(i>>8), byte(i)
		nodes = append(nodes, &lab.Node{
			Host:   &lab.Host{Name: fmt.Sprint("peer", i)},
			Addrs:  []netip.Addr{netip.AddrFrom4([4]byte{172, 16, 128 + high, low})},
			Ranges: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1 + high, low, 0}), 24)},
		})
	}
	// resolved sends a packet to each peer, and counts those whose MAC is known.
	resolved := func() (count int) {
		lab.Must(t, "sending", n.Do(func() error {
			conn, err := net.ListenUDP("udp4", nil)
			if err != nil {
				return err
			}
			for _, peer := range nodes[1:] {
				_, _ = conn.WriteToUDPAddrPort(nil, netip.AddrPortFrom(peer.Addrs[0], lab.EchoPort))
			}
			return conn.Close()
		}))
		all, _ := n.Netlink.NeighList(n.Link("eth0").Attrs().Index, netlink.FAMILY_V4)
		for _, neighbour := range all {
			if len(neighbour.HardwareAddr) > 0 {
				count++
			}
		}
		return count
	}
	if count := resolved(); count >= peers {
		t.Fatalf("the table holds %d peers with no daemon", count)
	}
	file := filepath.Join(dir, "cluster.yaml")
	lab.WriteClusterFile(t, file, nodes, lab.Prefixes("10.96.0.0/12"))
	n.StartDaemon(testkit.Bin("podwayd"), "--cluster-file", file, "--mode=direct")
	n.WaitReady()
	lab.Eventually(t, "every peer is a neighbour", func() error {
		if count := resolved(); count < peers {
			return fmt.Errorf("%d of %d are", count, peers)
		}
		return nil
	})
}
