package network

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestPromisesHoldWithARealAPIServerUnderTheShippedRights(t *testing.T) {
	for _, stack := range []lab.Stack{lab.IPv4, lab.IPv6, lab.DualStack} {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			c := testkit.NewCluster(t, lab.NewThreeNodes(t, stack)).Start()
			pods := c.AddPods()
			check := func() {
				testkit.WaitPromises(t, pods)
				for _, pod := range pods {
					for family, outside := range c.OutsideAddrs {
						wantSeen(t, pod.Host, echo(outside), pod.Node.Addrs[family])
					}
				}
			}
			waitDirect(t, c)
			testkit.WaitRoutes(t, c.Nodes[0].Host, tunnel, c.Nodes[2].Ranges...)
			check()
			testkit.DropPodAddresses(t, c.Router)
			check()
			for _, n := range c.Nodes {
				testkit.WaitWell(t, n)
			}
		})
	}
}

func TestPromisesHoldWhateverModeEachNodeChooses(t *testing.T) {
	t.Parallel()
	for _, fastPath := range []string{"--fast-path=true", "--fast-path=false"} {
		c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack))
		c.Nodes = c.Nodes[:2]
		c.StartDaemon(c.Nodes[0], "--mode=direct", fastPath)
		c.StartDaemon(c.Nodes[1], "--mode=vxlan", fastPath)
		c.Nodes[0].WaitReady()
		c.Nodes[1].WaitReady()
		testkit.WaitRoutes(t, c.Nodes[0].Host, uplink, c.Nodes[1].Ranges...)
		testkit.WaitRoutes(t, c.Nodes[1].Host, tunnel, c.Nodes[0].Ranges...)
		testkit.WaitPromises(t, c.AddPods())
	}
}

func TestDualStackPodsWorkOnNodesWithOneFamily(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	for i, r := range lab.Prefixes("fd00:10:244:1::/64", "fd00:10:244:2::/64", "fd00:10:244:3::/64") {
		site.Nodes[i].Ranges = append(site.Nodes[i].Ranges, r)
	}
	testkit.WaitPromises(t, testkit.NewFileCluster(t, site).Start().AddPods())
}

func TestTrafficToAPodIsNeverTranslatedWhateverRangesTheNodesHave(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.DualStack)
	site.Nodes[0].Ranges = lab.Prefixes("100.64.0.0/10", "fd11::/48")
	site.Nodes[1].Ranges = lab.Prefixes("172.20.5.128/29", "2001:db8:77::/112")
	site.Nodes[2].Ranges = lab.Prefixes("11.0.0.0/8", "fd22:1:2:3::/80")
	c := testkit.NewFileCluster(t, site).Start("--cluster-cidr=10.244.0.0/16")
	testkit.WaitPromises(t, c.AddPods())
}

func TestRangesFarApartWorkOnBothPathsAndAreWrittenOnce(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	site.Nodes[1].Ranges, site.Nodes[2].Ranges = lab.Prefixes("10.245.2.0/24"), lab.Prefixes("10.128.3.0/24")
	c := testkit.NewFileCluster(t, site).Start()
	waitDirect(t, c)
	testkit.WaitPromises(t, c.AddPods())
	if routes := c.Nodes[0].Run("ip", "route"); !testkit.ContainsAll(routes, "scope 1 ", "scope 116 ") {
		t.Errorf("the peers' routes share a scope:\n%s", routes)
	}
	restart(c, c.Nodes[0])
	if writes := testkit.Status(t, c.Nodes[0]).Counters.Writes; writes != 0 {
		t.Errorf("a restart made %d writes", writes)
	}
}

func TestPacketToADeadPodIsUnreachableAndNeverLoops(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	dead := c.Nodes[2].AddPod("dead")
	lab.Must(t, "deleting a pod", dead.Del())
	for _, r := range c.Nodes[2].Ranges { // a router that sends the range back
		c.Router.Route(r, c.Nodes[2].Addrs[r.Addr().BitLen()/128])
	}
	capture := testkit.StartCapture(t, c.Router)
	for _, addr := range dead.Addrs {
		for _, from := range []*lab.Host{pods[0].Host, pods[2].Host, c.Nodes[2].Host} {
			if _, err := from.Reach(lab.TCP, echo(addr), lab.Patience/4); !errors.Is(err, syscall.EHOSTUNREACH) &&
				!errors.Is(err, syscall.ENETUNREACH) {
				t.Errorf("%s to %s: %v, want unreachable", from.Name, addr, err)
			}
		}
		if n := capture.Count(func(f testkit.Frame) bool { _, to := f.Addrs(); return to == addr }); n > 0 {
			t.Errorf("the router saw %d packets to %s", n, addr)
		}
	}
}

func TestMasqueradeCanBeSwitchedOffWhollyOrForARange(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	n, pod := c.Nodes[0], pods[0]
	for family, r := range n.Ranges {
		c.Router.Route(r, n.Addrs[family])
	}
	restart(c, n, "--no-masquerade-cidr", "203.0.113.0/24")
	wantSeen(t, pod.Host, echo(c.OutsideAddrs[0]), pod.Addrs[0])
	wantSeen(t, pod.Host, echo(c.OutsideAddrs[1]), n.Addrs[1])
	restart(c, n, "--masquerade=false")
	wantSeen(t, pod.Host, echo(c.OutsideAddrs[1]), pod.Addrs[1])
}

func TestClusterCIDRAroundTheLANDoesNotStopMasquerade(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t, "--cluster-cidr", "192.168.0.0/16")
	c.Router.Serve(lab.EchoPort)
	wantSeen(t, pods[0].Host, echo(netip.MustParseAddr("192.168.1.1")), c.Nodes[0].Addrs[0])
}
