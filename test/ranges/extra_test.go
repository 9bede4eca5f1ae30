package ranges

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// smallCluster has a third node with room for one pod in IPv4.
func smallCluster(t *testing.T, stack lab.Stack) *testkit.Cluster {
	site := lab.NewThreeNodes(t, stack)
	site.Nodes[2].Ranges[0] = netip.MustParsePrefix("10.244.3.0/30")
	return testkit.NewCluster(t, site)
}

func askFor(n *lab.Node, name, addrs string) *lab.Pod {
	pod := n.NewPod(name)
	pod.Runtime.CapabilityArgs = map[string]any{
		owned.PodAnnotationsCapability: map[string]string{owned.AddressesAnnotation: addrs, "other": "x"},
	}
	return pod
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil || !testkit.ContainsAll(err.Error(), words...) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

// The steps follow docs/ranges.md, on one running cluster.
func TestExtraRangesFromListingToTheLastPod(t *testing.T) {
	t.Parallel()
	c := smallCluster(t, lab.DualStack).Start(clusterCIDRs)
	pods := c.AddPods()
	first, second, small := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	wantError(t, small.NewPod("full").Add(), "no free address")

	t.Log("a listed range is routed by peers before a pod starts in it, on both paths")
	list(c, small, " 10.245.0.0/29 , fd00:10:244:33::/64,")
	list(c, second, "10.245.2.0/24")
	waitOpen(t, small, "10.245.0.0/29", "fd00:10:244:33::/64")
	if link := testkit.RouteLink(first.Host, netip.MustParsePrefix("10.245.0.0/29")); link != owned.Tunnel {
		t.Errorf("the range is open, and a peer routes it by %q", link)
	}
	waitOpen(t, second, "10.245.2.0/24")
	grown := small.AddPod("grown")
	if len(grown.Addrs) != 2 {
		t.Fatalf("the pod has %v, want one address of each family", grown.Addrs)
	}
	wantIn(t, grown.Addrs[0], "10.245.0.0/29")
	fixed, direct := askFor(small, "fixed", "fd00:10:244:33::99, 10.245.0.6"), askFor(second, "direct", "10.245.2.9")
	lab.Must(t, "asking for addresses", fixed.Add())
	lab.Must(t, "asking for an address", direct.Add())
	wantIn(t, fixed.Addrs[0], "10.245.0.6/32")
	wantIn(t, fixed.Addrs[1], "fd00:10:244:33::99/128")
	testkit.WaitRoutes(t, first.Host, "eth0", netip.MustParsePrefix("10.245.2.0/24"))
	pods = append(pods, grown, fixed, direct)
	testkit.WaitPromises(t, pods)
	seen, err := grown.Reach(lab.TCP, netip.AddrPortFrom(c.OutsideAddrs[0], lab.EchoPort), lab.Patience)
	if err != nil || seen != small.Addrs[0] {
		t.Errorf("the outside saw %s (%v)", seen, err)
	}
	wantError(t, askFor(small, "twin", "10.245.0.6").Add(), "10.245.0.6", `pod "default/fixed" holds`)
	wantError(t, askFor(small, "far", "10.244.1.9").Add(), "10.244.1.9", "10.244.3.0/30", "10.245.0.0/29")
	wantError(t, askFor(small, "typo", "10.245.0").Add(), owned.AddressesAnnotation, "10.245.0")
	out := strings.Join(strings.Fields(ctl(c, "ranges")), " ")
	if !testkit.ContainsAll(out, "node3 10.245.0.0/29 2 3 extra", "10.244.0.0/16 3 3 253 more nodes of size /24") {
		t.Errorf("podwayctl ranges says: %s", out)
	}

	t.Log("bad ranges are named, take nothing from others, and refuse no pod")
	list(c, first, "10.245.0.0/28,10.244.2.0/25,10.100.0.0/24,172.16.0.0/24,10.245.1.0/24,10.245.9.1/24")
	c.API.WaitEvent(first.Name, "10.245.0.0/28", "overlaps pod range 10.245.0.0/29 of node node3")
	c.API.WaitEvent(first.Name, "10.244.2.0/25", "overlaps pod range 10.244.2.0/24 of node node2")
	c.API.WaitEvent(first.Name, "172.16.0.0/24", "inside none of the cluster CIDRs")
	c.API.WaitEvent(first.Name, `"10.245.0.0/28,10.244.2.0/25`, "host bits")
	waitOpen(t, first, "10.245.1.0/24")
	c.API.Create("/apis/networking.k8s.io/v1/servicecidrs", "{metadata: {name: more}, spec: {cidrs: [10.245.1.0/25]}}")
	c.API.WaitEvent(first.Name, "10.245.1.0/24", "overlaps service range 10.245.1.0/25")
	waitOpen(t, first)
	testkit.WaitPromises(t, append(pods, first.AddPod("still"), second.AddPod("too")))

	t.Log("a range that moves to another Node stays, encrypted too, until its last pod is gone")
	empty := netip.MustParsePrefix("10.245.3.0/29")
	list(c, small, "10.245.0.0/29,fd00:10:244:33::/64,"+empty.String())
	waitOpen(t, small, "10.245.0.0/29", "fd00:10:244:33::/64", empty.String())
	testkit.WaitRoutes(t, first.Host, owned.Tunnel, empty)
	list(c, first, "10.245.0.0/29")
	list(c, small, "")
	waitOpen(t, small)
	testkit.WaitRoutes(t, first.Host, "", empty) // so the others would be gone too, but for their pods
	testkit.WaitPromises(t, pods)
	wantError(t, small.NewPod("closed").Add(), "no free address")
	for _, n := range c.Nodes {
		_ = n.Daemon.Stop(syscall.SIGKILL)
	}
	c.Start(clusterCIDRs, "--encryption=wireguard")
	testkit.WaitPromises(t, pods)
	waitOpen(t, first)
	lab.Must(t, "deleting a pod", grown.Del())
	lab.Must(t, "deleting the last pod", fixed.Del())
	waitOpen(t, first, "10.245.0.0/29")
	testkit.WaitRoutes(t, first.Host, "", netip.MustParsePrefix("fd00:10:244:33::/64"))
	heir := askFor(first, "heir", "10.245.0.6")
	lab.Must(t, "asking for the address on its new node", heir.Add())
	testkit.WaitPromises(t, append(pods[:3:3], heir))

	t.Log("a node's own credentials cannot list a range")
	c.API.AllowKubelets()
	patch := func(key string) error {
		_, err := c.API.RequestAsNode(second.Name, http.MethodPatch, "/api/v1/nodes/node2/status",
			"application/merge-patch+json", `{"metadata":{"annotations":{"`+key+`":"10.245.7.0/24"}}}`)
		return err
	}
	lab.Eventually(t, "a kubelet may set another annotation", func() error { return patch("other") })
	wantError(t, patch(owned.ExtraRangesAnnotation), "own pod range")
}

func TestPeerWithoutTheClusterCIDRHoldsAnExtraRangeBack(t *testing.T) {
	t.Parallel()
	c := smallCluster(t, lab.IPv4)
	behind, small := c.Nodes[0], c.Nodes[2]
	restart := func(n *lab.Node, flags ...string) {
		if n.Daemon != nil {
			_ = n.Daemon.Stop(syscall.SIGTERM)
		}
		c.StartDaemon(n, flags...)
		n.WaitReady()
	}
	restart(behind)
	restart(c.Nodes[1], clusterCIDRs)
	restart(small, clusterCIDRs)
	pods := c.AddPods()
	list(c, small, "10.245.0.0/29")
	c.API.WaitEvent(small.Name, "node node1 would not route", "--cluster-cidr")
	wantError(t, small.NewPod("early").Add(), "no free address")
	testkit.WaitPromises(t, pods)

	restart(behind, clusterCIDRs)
	waitOpen(t, small, "10.245.0.0/29")
	stays := small.AddPod("stays")
	list(c, small, "")
	restart(small, clusterCIDRs)
	testkit.WaitPromises(t, append(pods, stays))
	list(c, small, "10.245.0.0/29")
	waitOpen(t, small, "10.245.0.0/29")
	addrs := []netip.Addr{stays.Addrs[0]}
	for _, name := range []string{"a", "b", "c", "d"} {
		addr := small.AddPod(name).Addrs[0]
		if slices.Contains(addrs, addr) {
			t.Errorf("%s was issued twice", addr)
		}
		addrs = append(addrs, addr)
	}
}
