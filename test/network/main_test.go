package network

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("nft"), testkit.Tool("ip"))
}

const (
	uplink = "eth0"
	tunnel = "pw-vxlan"
	// brief is for a connection that is expected to fail.
	brief = 300 * time.Millisecond
)

// threeNodes returns a running dual-stack network with a pod on each node.
func threeNodes(t *testing.T, flags ...string) (*testkit.Cluster, []*lab.Pod) {
	t.Helper()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start(flags...)
	return c, c.AddPods()
}

// waitDirect waits until the two nodes on the near LAN have proven their link.
func waitDirect(t *testing.T, c *testkit.Cluster) {
	t.Helper()
	testkit.WaitRoutes(t, c.Nodes[0].Host, uplink, c.Nodes[1].Ranges...)
	testkit.WaitRoutes(t, c.Nodes[1].Host, uplink, c.Nodes[0].Ranges...)
}

func restart(c *testkit.Cluster, n *lab.Node, flags ...string) {
	_ = n.Daemon.Stop(syscall.SIGKILL)
	c.StartDaemon(n, flags...)
	n.WaitReady()
}

func echo(a netip.Addr) netip.AddrPort { return netip.AddrPortFrom(a, lab.EchoPort) }

// wantSeen checks the source address that a server sees. It leaves no payload under way for a later capture to find.
func wantSeen(t *testing.T, from *lab.Host, to netip.AddrPort, want netip.Addr) {
	t.Helper()
	session, err := from.Dial(lab.TCP, to, lab.Patience/4)
	if err != nil {
		t.Errorf("connecting to %s: %v", to, err)
		return
	}
	if session.Seen != want {
		t.Errorf("%s saw %s as %s, want %s", to, from.Name, session.Seen, want)
	}
	err = session.Finish(lab.Patience / 4)
	if err != nil {
		t.Errorf("ending the connection from %s to %s: %v", from.Name, to, err)
	}
}

func wantNoLoss(t *testing.T, streams ...*testkit.Stream) {
	t.Helper()
	for i, s := range streams {
		if lost := s.Stop(); lost != 0 {
			t.Errorf("stream %d lost %d packets", i, lost)
		}
	}
}

// streams covers both paths and families, from a pod and from a node.
func streams(t *testing.T, pods []*lab.Pod) (all []*testkit.Stream) {
	t.Helper()
	for _, to := range pods[1:] {
		all = append(all,
			testkit.StartStream(t, pods[0].Host, to.Addrs[0]),
			testkit.StartStream(t, pods[0].Node.Host, to.Addrs[len(to.Addrs)-1]),
			testkit.StartStream(t, pods[0].Host, to.Node.Addrs[0]))
	}
	return all
}
