package network

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const (
	encrypt   = "--encryption=wireguard"
	wireGuard = "pw-wg"
)

// talk sends the lab's payload by TCP and UDP between the first pod and its
// node on one side, and each other pod and its node on the other.
func talk(pods []*lab.Pod, timeout time.Duration) (reached, failed int) {
	var wg sync.WaitGroup
	var good, bad atomic.Int32
	send := func(from *lab.Host, to []netip.Addr) {
		for _, addr := range to {
			for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
				wg.Go(func() {
					if _, err := from.Reach(transport, echo(addr), timeout); err == nil {
						good.Add(1)
					} else {
						bad.Add(1)
					}
				})
			}
		}
	}
	for _, other := range pods[1:] {
		for _, pair := range [][2]*lab.Pod{{pods[0], other}, {other, pods[0]}} {
			send(pair[0].Host, pair[1].Addrs)
			send(pair[0].Host, pair[1].Node.Addrs)
			send(pair[0].Node.Host, pair[1].Addrs)
		}
	}
	wg.Wait()
	return int(good.Load()), int(bad.Load())
}

func waitTalk(t *testing.T, pods []*lab.Pod) {
	t.Helper()
	testkit.WaitPromises(t, pods)
	lab.Eventually(t, "TCP and UDP pass", func() error {
		if _, failed := talk(pods, lab.Patience/10); failed > 0 {
			return fmt.Errorf("%d exchanges failed", failed)
		}
		return nil
	})
}

// wantSecret runs f and checks that the LAN saw neither a pod's payload nor its address.
func wantSecret(t *testing.T, c *testkit.Cluster, f func()) {
	t.Helper()
	capture := testkit.StartCapture(t, c.Near.Host)
	f()
	exposed := capture.Count(func(f testkit.Frame) bool {
		from, to := f.Addrs()
		return f.HasPayload() || slices.ContainsFunc(lab.Prefixes("10.244.0.0/16", "fd00:10:244::/48"),
			func(p netip.Prefix) bool { return p.Contains(from) || p.Contains(to) })
	})
	if exposed > 0 {
		t.Errorf("the LAN saw %d frames of pod traffic in clear", exposed)
	}
}

func wantSilence(t *testing.T, pods []*lab.Pod) {
	t.Helper()
	if reached, _ := talk(pods, brief); reached > 0 {
		t.Errorf("%d exchanges passed", reached)
	}
}

// The cases follow the steps in docs/encryption.md, on one running cluster.
func TestEncryption(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	pods, first := c.AddPods(), c.Nodes[0]
	wantClear := func(t *testing.T) {
		capture := testkit.StartCapture(t, c.Near.Host)
		if waitTalk(t, pods); capture.Count(testkit.Frame.HasPayload) == 0 {
			t.Error("the capture finds no payload although encryption is off")
		}
	}
	t.Run("off, the capture finds the payload", wantClear)
	session, err := pods[0].Dial(lab.TCP, echo(pods[1].Addrs[0]), lab.Patience)
	lab.Must(t, "connecting", err)
	defer session.Close()

	t.Run("a peer with no key is unreachable, not reached in clear", func(t *testing.T) {
		restart(c, first, encrypt)
		testkit.WaitProblem(t, first, "node2 is unreachable", "no WireGuard key")
		capture := testkit.StartCapture(t, c.Near.Host)
		wantSilence(t, pods)
		own := first.Link(uplink).Attrs().HardwareAddr
		if n := capture.Count(func(f testkit.Frame) bool {
			return bytes.Equal(f[6:12], own) && f.HasPayload()
		}); n > 0 {
			t.Errorf("the encrypting node sent %d frames in clear", n)
		}
	})
	t.Run("on, pods with the larger MTU and their connections carry on", func(t *testing.T) {
		restart(c, c.Nodes[1], encrypt)
		restart(c, c.Nodes[2], encrypt)
		wantSecret(t, c, func() {
			waitTalk(t, pods)
			lab.Must(t, "using a connection from before", session.Exchange(lab.Patience))
		})
		if was, is := pods[0].Link("eth0").Attrs().MTU, first.AddPod("fresh").Link("eth0").Attrs().MTU; was != 1450 ||
			is != 1440 {
			t.Errorf("the pod MTU went from %d to %d", was, is)
		}
		wantSeen(t, pods[0].Host, echo(c.OutsideAddrs[0]), first.Addrs[0])
	})
	t.Run("hostPort works from outside, a node and a pod", func(t *testing.T) {
		server := first.NewPod("server")
		server.Runtime.CapabilityArgs = lab.HostPort(hostPort)
		lab.Must(t, "adding a pod", server.Add())
		for family, addr := range first.Addrs {
			to := netip.AddrPortFrom(addr, hostPort)
			wantSeen(t, c.Outside, to, c.OutsideAddrs[family])
			wantSeen(t, c.Nodes[2].Host, to, c.Nodes[2].Addrs[family])
			wantSecret(t, c, func() { wantSeen(t, pods[2].Host, to, pods[2].Addrs[family]) })
		}
	})
	t.Run("pod traffic that arrives in clear is dropped", func(t *testing.T) {
		rogue := lab.NewHost(t, "rogue")
		c.Near.Plug(rogue, uplink, lab.Prefixes("192.168.1.66/24", "10.244.2.66/32")...)
		capture := testkit.StartCapture(t, pods[0].Host)
		for _, source := range []string{"10.244.2.66", "192.168.1.66"} {
			rogue.Sh("ip route replace 10.244.1.0/24 via 192.168.1.11 src " + source +
				"; ip neigh replace 192.168.1.11 dev eth0 lladdr " + first.Link(uplink).Attrs().HardwareAddr.String())
			_, _ = rogue.Reach(lab.UDP, echo(pods[0].Addrs[0]), brief)
		}
		if n := capture.Count(testkit.Frame.HasPayload); n > 0 {
			t.Errorf("%d clear packets reached the pod", n)
		}
	})
	t.Run("the key is private and can be replaced", func(t *testing.T) {
		path := filepath.Join(first.DataDir, "wireguard.key")
		old, before := read(t, path), testkit.Status(t, first).Encryption.PublicKey
		wantSecret(t, c, func() {
			_, err := testkit.AskDaemon(first, http.MethodPost, "/v1/rotate-key")
			lab.Must(t, "rotating", err)
			waitTalk(t, pods)
		})
		info, err := os.Stat(path)
		if err != nil || info.Mode().Perm() != 0o600 || testkit.Status(t, first).Encryption.PublicKey == before {
			t.Fatalf("the key file is %v (%v), and the public key was %s", info, err, before)
		}
		node, nodeErr := c.API.Request(http.MethodGet, nodes+first.Name, "", "")
		status, statusErr := testkit.AskDaemon(first, http.MethodGet, "/v1/status")
		lab.Must(t, "reading", errors.Join(nodeErr, statusErr))
		for _, key := range [][]byte{old, read(t, path)} {
			if strings.Contains(string(node)+string(status)+first.Daemon.Output(), strings.TrimSpace(string(key))) {
				t.Error("a private key was sent or logged")
			}
		}
	})
	t.Run("a deleted device comes back", func(t *testing.T) {
		wantSecret(t, c, func() {
			first.Sh("ip link del " + wireGuard)
			waitTalk(t, pods)
		})
	})
	t.Run("it fails closed with the daemon dead and the device gone", func(t *testing.T) {
		wantSecret(t, c, func() {
			_ = first.Daemon.Stop(syscall.SIGKILL)
			first.Sh("ip link del " + wireGuard + " || true") // wireguard-go's went with the daemon
			wantSilence(t, pods)
			_ = session.Exchange(brief)
			restart(c, first, encrypt)
			waitTalk(t, pods)
		})
	})
	t.Run("after a reboot no pod starts before the guards are back", func(t *testing.T) {
		_ = first.Daemon.Stop(syscall.SIGKILL)
		lab.Must(t, "ADD with the guards but no daemon", first.NewPod("guarded").Add())
		first.Sh("nft flush ruleset")
		early := first.NewPod("early")
		if err := early.Add(); err == nil || !strings.Contains(err.Error(), "once podwayd runs") {
			t.Errorf("ADD without the guards: %v", err)
		}
		restart(c, first, encrypt)
		lab.Must(t, "ADD after the daemon's start", early.Add())
		waitTalk(t, pods)
	})
	t.Run("off again", func(t *testing.T) {
		for _, n := range c.Nodes {
			restart(c, n)
		}
		wantClear(t)
		if strings.Contains(first.Sh("ip link"), wireGuard) {
			t.Error("the device is still there")
		}
	})
}

// shareKeys does what the operator of a cluster file does.
func shareKeys(t *testing.T, c *testkit.Cluster) {
	for _, n := range c.Nodes {
		announcement, _ := json.Marshal(map[string]any{
			"version": 1, "ranges": n.Ranges, "publicKey": testkit.Status(t, n).Encryption.PublicKey,
		})
		annotate(t, c, n, "podway.github.io/node", string(announcement))
	}
}

func TestEncryptionReachesANodeBehindNAT(t *testing.T) {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.IPv4))
	c.Router.Run("nft", `table ip nat {
		chain out { type nat hook postrouting priority srcnat; iifname far masquerade random; }
		chain in { type filter hook forward priority 0; oifname far ct state new drop; }
	}`)
	shareKeys(t, c.Start(encrypt))
	pods := c.AddPods()
	// The hidden node's pod has sent nothing, so only a keepalive can have opened the way.
	lab.Eventually(t, "the pod behind NAT answers", func() error {
		return pods[0].ReachUntranslated(pods[2].Addrs[0], lab.Patience/20)
	})
	wantSecret(t, c, func() { waitTalk(t, pods) })
}

func TestEncryptionOverAnIPv6Underlay(t *testing.T) {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.IPv6))
	shareKeys(t, c.Start(encrypt))
	pods := c.AddPods()
	wantSecret(t, c, func() { waitTalk(t, pods) })
}
