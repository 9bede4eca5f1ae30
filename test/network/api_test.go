package network

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const nodes = "/api/v1/nodes/"

func waitNode(t *testing.T, c *testkit.Cluster, name, what string, ok func(corev1.Node) bool) {
	t.Helper()
	lab.Eventually(t, name+" "+what, func() error {
		if node := testkit.Get[corev1.Node](c.API, nodes+name); !ok(node) {
			return fmt.Errorf("it has %v and %+v", node.Annotations, node.Status.Conditions)
		}
		return nil
	})
}

func waitUnavailable(t *testing.T, c *testkit.Cluster, name string, want corev1.ConditionStatus) {
	t.Helper()
	waitNode(t, c, name, "has NetworkUnavailable "+string(want), func(n corev1.Node) bool {
		for _, condition := range n.Status.Conditions {
			if condition.Type == corev1.NodeNetworkUnavailable {
				return condition.Status == want
			}
		}
		return false
	})
}

func setAddress(c *testkit.Cluster, name, addr string) {
	c.API.Patch(nodes+name+"/status",
		fmt.Sprintf(`{"status":{"addresses":[{"type":"InternalIP","address":%q}]}}`, addr))
}

// move gives a node another IPv4 address in its subnet.
func move(c *testkit.Cluster, n *lab.Node, last byte) {
	old, next := n.Addrs[0], n.Addrs[0].As4()
	next[3] = last
	n.Addrs[0] = netip.AddrFrom4(next)
	gateway := netip.PrefixFrom(old, 24).Masked().Addr().Next()
	n.Sh(fmt.Sprintf("ip addr del %s/24 dev eth0; ip addr add %s/24 dev eth0; ip route add default via %s",
		old, n.Addrs[0], gateway))
	setAddress(c, n.Name, n.Addrs[0].String())
}

// The cases share one API server, which takes seconds to start, and each leaves the cluster well.
func TestMembership(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.IPv4)).Start()
	pods, first := c.AddPods(), c.Nodes[0]
	testkit.WaitPromises(t, pods)
	addrs := func(a string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(a)} }
	late := c.AddNode(c.Far)

	t.Run("a daemon announces itself", func(t *testing.T) {
		waitNode(t, c, "node1", "is announced", func(n corev1.Node) bool {
			return n.Annotations["podway.github.io/node"] == `{"version":1,"ranges":["10.244.1.0/24"]}`
		})
	})
	t.Run("a node with no range waits, and the config is written last", func(t *testing.T) {
		c.API.AddNode(late.Name, late.Addrs, nil)
		c.StartDaemon(late)
		c.API.WaitEvent(late.Name, "--allocate-node-cidrs", "--cluster-cidr")
		if _, err := os.Stat(late.Conflist()); err == nil {
			t.Fatal("the conflist exists before the node has a range")
		}
		c.API.Patch(nodes+late.Name, `{"spec":{"podCIDR":"10.244.4.0/24","podCIDRs":["10.244.4.0/24"]}}`)
		late.WaitConflist()
		if link := testkit.RouteLink(late.Host, first.Ranges[0]); link != tunnel {
			t.Errorf("the conflist exists, and the route to a peer is by %q", link)
		}
		pods = append(pods, late.AddPod("pod4"))
		testkit.WaitPromises(t, pods)
	})
	t.Run("a range that passes to a new node is routed there", func(t *testing.T) {
		r := lab.Prefixes("10.244.50.0/24")
		for _, addr := range []string{"192.168.2.50", "192.168.2.51"} {
			c.API.AddNode("ghost", addrs(addr), r)
			testkit.WaitRoutes(t, first.Host, tunnel, r...)
			if out := first.Sh("bridge fdb show dev " + tunnel); !strings.Contains(out, addr) {
				t.Errorf("the tunnel does not lead to %s:\n%s", addr, out)
			}
			c.API.Delete(nodes + "ghost")
			testkit.WaitRoutes(t, first.Host, "", r...)
		}
		lab.Eventually(t, "nothing of the node is left", func() error {
			if out := first.Sh(
				"bridge fdb show; ip neigh; ip route show table all; nft list ruleset"); strings.Contains(out,
				"192.168.2.5") || strings.Contains(out, "10.244.50.") {
				return fmt.Errorf("there is\n%s", out)
			}
			return nil
		})
	})
	t.Run("a heartbeat causes no plan", func(t *testing.T) {
		waitDirect(t, c)
		c.API.AddNode("marker", addrs("192.168.2.60"), lab.Prefixes("10.244.6.0/24"))
		testkit.WaitRoutes(t, first.Host, tunnel, lab.Prefixes("10.244.6.0/24")...)
		before := testkit.Status(t, first).Counters.Syncs
		for i := range 30 {
			c.API.Patch(nodes+"node3/status", fmt.Sprintf(`{"status":{"capacity":{"pods":"%d"}}}`, i))
		}
		c.API.Delete(nodes + "marker")
		testkit.WaitRoutes(t, first.Host, "", lab.Prefixes("10.244.6.0/24")...)
		if n := testkit.Status(t, first).Counters.Syncs - before; n > 2 { // the deletion, and perhaps a resync
			t.Errorf("30 heartbeats and a deletion took %d syncs", n)
		}
	})
	t.Run("a bad node never stops the others", func(t *testing.T) {
		c.API.AddNode("wide", addrs("192.168.2.70"), lab.Prefixes("10.244.0.0/16"))
		c.API.Patch(nodes+"wide", `{"metadata":{"annotations":{"podway.github.io/node":"{nonsense"}}}`)
		c.API.WaitEvent("node1", "10.244.0.0/16 of node wide", "older node", "not routed")
		c.API.WaitEvent("node1", "node wide", "podway.github.io/node")
		c.API.AddNode("younger", addrs("192.168.2.71"), lab.Prefixes("10.244.71.0/24"))
		testkit.WaitRoutes(t, first.Host, tunnel, lab.Prefixes("10.244.71.0/24")...)
		testkit.WaitRoutes(t, first.Host, "", lab.Prefixes("10.244.0.0/16")...)
		testkit.WaitPromises(t, pods)
		c.API.Delete(nodes + "wide")
		c.API.Delete(nodes + "younger")
		testkit.WaitWell(t, first)
	})
	t.Run("a service range that appears refuses new pods, and clears with no restart", func(t *testing.T) {
		const serviceCIDRs = "/apis/networking.k8s.io/v1/servicecidrs"
		n := c.Nodes[1]
		c.API.Create(serviceCIDRs, `{metadata: {name: extra}, spec: {cidrs: [10.244.2.128/25]}}`)
		c.API.WaitEvent(n.Name, "10.244.2.0/24", "10.244.2.128/25", `ServiceCIDR "extra"`, "drain and delete the Node")
		waitUnavailable(t, c, n.Name, corev1.ConditionTrue)
		refused := n.NewPod("refused")
		if err := refused.Add(); err == nil || !strings.Contains(err.Error(), testkit.Status(t, n).Refusal) {
			t.Errorf("ADD gave %v", err)
		}
		testkit.WaitProblem(t, first, "stays routed")
		restart(c, n)
		testkit.WaitPromises(t, pods)
		c.API.Patch(serviceCIDRs+"/extra", `{"metadata":{"finalizers":null}}`)
		c.API.Delete(serviceCIDRs + "/extra")
		waitUnavailable(t, c, n.Name, corev1.ConditionFalse)
		lab.Must(t, "adding a pod", refused.Add())
	})
	t.Run("a node that starts inside a service range is not routed", func(t *testing.T) {
		n := c.AddNode(c.Near)
		n.Ranges = lab.Prefixes("10.100.0.0/24")
		c.API.AddNode(n.Name, n.Addrs, n.Ranges)
		c.StartDaemon(n)
		n.WaitReady() // so the conflist is written
		c.API.WaitEvent(n.Name, "10.100.0.0/24", "10.96.0.0/12", `ServiceCIDR "kubernetes"`)
		waitUnavailable(t, c, n.Name, corev1.ConditionTrue)
		testkit.WaitProblem(t, first, "10.100.0.0/24", "not routed")
		for _, h := range []*lab.Host{first.Host, n.Host} {
			if link := testkit.RouteLink(h, n.Ranges[0]); link != "" {
				t.Errorf("%s routes the range by %s", h.Name, link)
			}
		}
		for _, pod := range pods {
			lab.Eventually(t, "the node still reaches pods", func() error {
				return n.ReachUntranslated(pod.Addrs[0], brief)
			})
			lab.Must(t, "reaching the node", pod.ReachUntranslated(n.Addrs[0], lab.Patience))
		}
		c.API.Delete(nodes + n.Name)
	})
	t.Run("NetworkUnavailable from a cloud provider is cleared, and a restart writes nothing", func(t *testing.T) {
		c.API.Patch(nodes+"node1/status",
			`{"status":{"conditions":[{"type":"NetworkUnavailable","status":"True","reason":"NoRouteCreated"}]}}`)
		waitUnavailable(t, c, "node1", corev1.ConditionFalse)
		before := testkit.Get[corev1.Node](c.API, nodes+"node1").ResourceVersion
		restart(c, first)
		testkit.WaitPromises(t, pods)
		if after := testkit.Get[corev1.Node](c.API, nodes+"node1").ResourceVersion; after != before {
			t.Errorf("the restart changed the Node from version %s to %s", before, after)
		}
	})
	t.Run("a node that is deleted and registered again keeps its pods", func(t *testing.T) {
		n := c.Nodes[2]
		c.API.Delete(nodes + n.Name)
		testkit.WaitRoutes(t, first.Host, "", n.Ranges...)
		testkit.WaitStatus(t, n, "refuses new pods", func(s testkit.DaemonStatus) bool {
			return strings.Contains(s.Refusal, "not registered")
		})
		c.API.AddNode(n.Name, n.Addrs, n.Ranges)
		testkit.WaitPromises(t, pods)
		testkit.WaitWell(t, n)
		n.AddPod("fresh")
	})
	t.Run("peers follow a changed address", func(t *testing.T) {
		for _, n := range c.Nodes[1:3] {
			move(c, n, 80)
			testkit.WaitPromises(t, pods)
		}
	})
	t.Run("a restart drops no packet and prunes nothing while the API server hangs or is down", func(t *testing.T) {
		gone := lab.Prefixes("10.244.90.0/24")
		c.API.AddNode("gone", addrs("192.168.2.90"), gone)
		testkit.WaitRoutes(t, first.Host, tunnel, gone...)
		waitDirect(t, c)
		kubeconfig := c.API.DaemonKubeconfig(first.Name)
		start := func() { first.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", kubeconfig) }
		flows := streams(t, pods)
		lab.Must(t, "stopping the daemon", first.Daemon.Stop(syscall.SIGTERM))
		c.API.Delete(nodes + "gone")
		c.API.Process.Signal(syscall.SIGSTOP)
		start()
		testkit.Status(t, first)
		flows[0].Flow()
		_ = first.Daemon.Stop(syscall.SIGKILL)
		c.API.Stop()
		start()
		testkit.WaitProblem(t, first, "cannot reach the API server", "--api-server")
		if testkit.RouteLink(first.Host, gone[0]) != tunnel {
			t.Error("a route was pruned with no view of the cluster")
		}
		c.API.Start()
		testkit.WaitRoutes(t, first.Host, "", gone...)
		first.WaitReady()
		wantNoLoss(t, flows...)
	})
}

func TestNodesThatShareAnAddressAreNamedAndIfaceMendsIt(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	shared := netip.MustParsePrefix("10.0.2.15/24")
	c := testkit.NewCluster(t, site)
	for _, n := range c.Nodes {
		lab.NewLAN(t, "nat").Plug(n.Host, "nat0", shared)
		setAddress(c, n.Name, shared.Addr().String())
	}
	c.Start()
	c.API.WaitEvent("node2", "node1, node2, node3", "10.0.2.15", "--iface")
	for _, n := range c.Nodes {
		restart(c, n, "--iface", uplink)
	}
	testkit.WaitPromises(t, c.AddPods())
	waitDirect(t, c)
	testkit.WaitWell(t, c.Nodes[1])
}

func TestServiceRangesAreFoundWithoutTheServiceCIDRAPI(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	n := site.AddNode(site.Near)
	n.Ranges = lab.Prefixes("10.100.0.0/24")
	// This server is an older one in a second way too: it cannot stream a list.
	c := testkit.NewCluster(t, site,
		"--runtime-config=networking.k8s.io/v1/servicecidrs=false,networking.k8s.io/v1/ipaddresses=false",
		"--emulated-version=1.32", "--feature-gates=WatchList=false").Start()
	c.API.WaitEvent(n.Name, "partial", "--service-cidr")
	n.AddPod("admitted")
	c.API.Create("/api/v1/namespaces/kube-system/configmaps",
		`{metadata: {name: kubeadm-config},
			data: {ClusterConfiguration: "networking: {serviceSubnet: 10.96.0.0/12, podSubnet: 10.64.0.0/10}"}}`)
	restart(c, n)
	c.API.WaitEvent(n.Name, "10.100.0.0/24", "10.96.0.0/12", "kubeadm-config")
}
