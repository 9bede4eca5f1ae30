//go:build vm

package vm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

// uplinks are in the order of the pairs of network cards in the file run. Each script makes eth0 of the link "card".
var uplinks = []struct{ name, script string }{
	{"virtio", "ip link set card name eth0"},
	{"e1000", "ip link set card name eth0"},
	{"vmxnet3", "$ethtool -K card tso off; ip link set card name eth0"}, // QEMU's breaks TSO by itself
	{"bond", "ip link add eth0 type bond mode active-backup; ip link set card master eth0"},
	{"VLAN", "ip link set card up; ip link add link card name eth0 type vlan id 7"},
}

// Drivers differ in where they leave a packet's headers, what they say of its checksum, and how they merge packets.
func TestTheFastPathIsRightOnRealDrivers(t *testing.T) {
	machine := lab.AdoptHost(t, "machine", firstNamespace)
	for pair, uplink := range uplinks {
		t.Run(uplink.name, func(t *testing.T) {
			site := lab.NewSite(t, lab.DualStack)
			for end := range 2 {
				n := site.AddNode(site.Near)
				moveCard(t, machine, n, fmt.Sprintf("52:54:00:00:%02d:%02d", pair, end))
				n.Sh("ip link del eth0; ethtool=" + testkit.Path("ethtool") + "; " + uplink.script)
				n.Sysctl("ipv6/conf/eth0/accept_dad", "0")
				n.Sh("ip link set eth0 up")
				for family, bits := range []int{24, 64} {
					n.AddAddr("eth0", netip.PrefixFrom(n.Addrs[family], bits))
				}
			}
			c := fastlab.StartPodway(t, site)
			pods := c.AddPods()
			checkPath(t, c, pods, "eth0")
			for _, n := range c.Nodes {
				_ = n.Daemon.Stop(syscall.SIGTERM)
			}
			checkPath(t, c.Start("--mode=vxlan"), pods, owned.Tunnel)
		})
	}
}

// moveCard gives a node the machine's network card with a MAC, under the name "card".
func moveCard(t *testing.T, machine *lab.Host, n *lab.Node, mac string) {
	links, err := machine.Netlink.LinkList()
	lab.Must(t, "listing the machine's links", err)
	for _, l := range links {
		if l.Attrs().HardwareAddr.String() == mac {
			machine.Run("ip", "link", "set", l.Attrs().Name, "netns", n.Path, "name", "card")
			return
		}
	}
	t.Fatalf("the machine has no network card with the MAC %s", mac)
}

// checkPath has the fast path carry small and large messages of random bytes, in both families.
func checkPath(t *testing.T, c *testkit.Cluster, pods []*lab.Pod, link string) {
	fastlab.WaitForRoutes(t, c.Nodes[0], c.Nodes[1], link)
	for _, addr := range pods[1].Addrs {
		for transport, sizes := range map[lab.Transport][]int{lab.TCP: {1, 1300, 200_000}, lab.UDP: {1, 1300}} {
			session, err := pods[0].Dial(transport, netip.AddrPortFrom(addr, lab.EchoPort), lab.Patience)
			lab.Must(t, "dialling", err)
			what := fmt.Sprint("the fast path carries ", transport, " to ", addr, " over ", link)
			lab.Eventually(t, what, func() error {
				before := fastlab.Forwarded(t, c.Nodes...)
				for _, size := range sizes {
					lab.Must(t, fmt.Sprint("echoing ", size, " bytes"), echoRandom(session, size))
				}
				if n := fastlab.Forwarded(t, c.Nodes...) - before; n > 0 {
					return fmt.Errorf("%d packets took the normal path", n)
				}
				return nil
			})
			_ = session.Close()
		}
	}
	// TCP would hide a packet with a wrong checksum by sending it again.
	for _, h := range []*lab.Host{pods[0].Host, pods[1].Host, c.Nodes[0].Host, c.Nodes[1].Host} {
		if counted := h.Run("nstat", "-as", "*CsumErrors", "*InHdrErrors"); strings.Contains(counted, "Errors") {
			t.Errorf("%s has received damaged packets over %s:\n%s", h.Name, link, counted)
		}
	}
}

func echoRandom(conn net.Conn, size int) error {
	sent, got := make([]byte, size), make([]byte, size+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(sent)
		written <- err
	}()
	n, err := io.ReadAtLeast(conn, got, size)
	if err == nil && !bytes.HasSuffix(got[:n], sent) { // a datagram starts with the client's address
		err = errors.New("other bytes came back")
	}
	return errors.Join(err, <-written)
}
