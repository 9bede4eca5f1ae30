package network

import (
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func wantRefused(t *testing.T, n *lab.Node, words ...string) {
	t.Helper()
	testkit.WaitProblem(t, n, append(words, "new pods are refused")...)
	if err := n.NewPod("refused").Add(); err == nil || !testkit.ContainsAll(err.Error(), words...) {
		t.Errorf("ADD on %s gave %v, want a refusal with %q", n.Name, err, words)
	}
}

func TestYoungerNodeWithTheSameRangeIsRefusedAndTheOlderKeepsIt(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	twin := site.AddNode(site.Far)
	twin.Ranges = site.Nodes[2].Ranges
	c := testkit.NewFileCluster(t, site).Start()
	wantRefused(t, twin, "10.244.3.0/24", "older node node3")
	c.Nodes = c.Nodes[:3]
	testkit.WaitPromises(t, c.AddPods())

	lab.WriteClusterFile(t, c.File, []*lab.Node{c.Nodes[0], twin}, nil)
	testkit.WaitWell(t, twin)
	testkit.WaitPromises(t, []*lab.Pod{c.Nodes[0].AddPod("a"), twin.AddPod("b")})
}

func TestRangeOverTheGatewayOrANodeIsRefusedAndCutsNoOneOff(t *testing.T) {
	for cidr, words := range map[string][]string{
		"192.168.1.0/29": {"192.168.1.1", "gateway"},
		"192.168.2.8/29": {"192.168.2.13", "address of node node3"},
	} {
		t.Run(words[1], func(t *testing.T) {
			t.Parallel()
			site := lab.NewThreeNodes(t, lab.IPv4)
			bad := site.Nodes[1]
			bad.Ranges = lab.Prefixes(cidr)
			c := testkit.NewFileCluster(t, site).Start()
			wantRefused(t, bad, words...)
			testkit.WaitProblem(t, c.Nodes[0], cidr, "not routed")
			testkit.WaitPromises(t, []*lab.Pod{c.Nodes[0].AddPod("a"), c.Nodes[2].AddPod("b")})
			wantSeen(t, bad.Host, echo(c.OutsideAddrs[0]), bad.Addrs[0])
		})
	}
}

func TestOverlapOfOnlyTheClusterCIDRIsAWarning(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t, "--cluster-cidr", "10.0.0.0/8")
	testkit.WaitProblem(t, c.Nodes[0], "10.0.0.0/8", "10.96.0.0/12", "not affected")
	testkit.WaitPromises(t, pods)
}

func TestServiceCIDRFlagIsChecked(t *testing.T) {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start("--service-cidr", "fd00:10:244:3::/112")
	wantRefused(t, c.Nodes[2], "fd00:10:244:3::/64", "fd00:10:244:3::/112", "--service-cidr")
	testkit.WaitRoutes(t, c.Nodes[0].Host, "", c.Nodes[2].Ranges[1])
}

func TestLinkOfAnEarlierNetworkIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	n := site.Nodes[0]
	n.Sh("ip link add cni0 type bridge; ip addr add 10.244.1.1/24 dev cni0; ip link set cni0 up")
	c := testkit.NewFileCluster(t, site).Start()
	testkit.WaitProblem(t, n, "ip link delete cni0")
	testkit.WaitRoutes(t, n.Host, "cni0", n.Ranges...)
	n.Sh("ip link delete cni0")
	testkit.WaitWell(t, n)
	testkit.WaitPromises(t, c.AddPods())
}
