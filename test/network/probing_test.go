package network

import (
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestFabricThatDropsPodAddressesIsFoundAndLeftAgain(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	waitDirect(t, c)
	session, err := pods[0].Dial(lab.TCP, echo(pods[1].Addrs[0]), lab.Patience)
	lab.Must(t, "connecting", err)
	defer session.Close()

	allow := testkit.DropPodAddresses(t, c.Near.Host)
	testkit.WaitRoutes(t, c.Nodes[0].Host, tunnel, c.Nodes[1].Ranges...)
	testkit.WaitRoutes(t, c.Nodes[1].Host, tunnel, c.Nodes[0].Ranges...)
	testkit.WaitPromises(t, pods)
	lab.Must(t, "using the connection through the tunnel", session.Exchange(lab.Patience))

	flows := streams(t, pods[:2])
	allow()
	waitDirect(t, c)
	wantNoLoss(t, flows...)
	lab.Must(t, "using the connection on the direct path again", session.Exchange(lab.Patience))
}

func TestPeersNeverGoDirectOnAFabricThatDropsPodAddresses(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.DualStack)
	testkit.DropPodAddresses(t, site.Near.Host)
	c := testkit.NewFileCluster(t, site).Start()
	lab.Must(t, "checking the promises", testkit.Promises(c.AddPods(), lab.Patience))
	if out := c.Nodes[0].Daemon.Output(); testkit.ContainsAll(out, "/24 direct") ||
		testkit.ContainsAll(out, "/64 direct") {
		t.Errorf("a peer went direct:\n%s", out)
	}
}

func TestStoppedOrRestartedDaemonChangesNoPath(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	waitDirect(t, c)
	flows := streams(t, pods)
	lab.Must(t, "stopping the daemon", c.Nodes[1].Daemon.Stop(syscall.SIGTERM))
	// The kernel answers for the stopped daemon.
	capture := testkit.StartCapture(t, c.Near.Host)
	lab.Eventually(t, "a probe is answered", func() error {
		if capture.Count(testkit.From(lab.Prefixes("10.244.2.0/32")[0])) == 0 {
			return syscall.EAGAIN
		}
		return nil
	})
	for _, n := range c.Nodes {
		restart(c, n)
		if writes := testkit.Status(t, n).Counters.Writes; writes != 0 {
			t.Errorf("a restart on %s made %d writes:\n%s", n.Name, writes, n.Daemon.Output())
		}
	}
	wantNoLoss(t, flows...)
}
