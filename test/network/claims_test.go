package network

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestNodeThatLiesAboutItselfHarmsNoOther(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	c := testkit.NewCluster(t, site).Start()
	pods := c.AddPods()
	first, victim := c.Nodes[0], c.Nodes[2]
	late := site.AddNode(site.Near)
	claim := func(addrs ...string) {
		list := `{"type":"InternalIP","address":"192.168.2.66"}`
		for _, a := range addrs {
			list += fmt.Sprintf(`,{"type":"InternalIP","address":%q}`, a)
		}
		c.API.Patch(nodes+"liar/status", `{"metadata":{"annotations":{"podway.github.io/node":`+
			`"{\"version\":1,\"ranges\":[\"10.244.66.0/24\"]}"}},"status":{"addresses":[`+list+`]}}`)
	}
	c.API.AddNode("liar", nil, lab.Prefixes("10.244.66.0/24"))
	claim(pods[2].Addrs[0].String(), victim.Addrs[0].String(), "10.244.4.9")
	for _, n := range []*lab.Node{first, victim} {
		testkit.WaitProblem(t, n, "node liar reports the address "+pods[2].Addrs[0].String(), "ignored")
	}
	testkit.WaitPromises(t, append(pods, victim.AddPod("after")))
	restart(c, first)
	restart(c, victim)

	// The claim on this node's range was there before the node.
	c.API.AddNode(late.Name, late.Addrs, late.Ranges)
	c.StartDaemon(late)
	late.WaitReady()
	testkit.WaitPromises(t, append(pods, victim.AddPod("after-restart"), late.AddPod("late")))

	t.Run("a range over an address that answers is still refused", func(t *testing.T) {
		bad := site.AddNode(site.Near)
		bad.Ranges = lab.Prefixes("192.168.2.8/29")
		c.API.AddNode(bad.Name, bad.Addrs, bad.Ranges)
		c.StartDaemon(bad)
		bad.WaitReady()
		wantRefused(t, bad, "192.168.2.13", "address of node node3")
		testkit.WaitPromises(t, pods)
	})
	t.Run("a kubelet cannot choose its range", func(t *testing.T) {
		c.API.AllowKubelets()
		register := func(spec string) error {
			_, err := c.API.RequestAsNode("greedy", http.MethodPost, "/api/v1/nodes?dryRun=All", "application/yaml",
				"{metadata: {name: greedy}, spec: {"+spec+"}}")
			return err
		}
		lab.Eventually(t, "it may register", func() error { return register("") })
		if err := register("podCIDR: 10.244.3.0/24"); err == nil || !testkit.ContainsAll(err.Error(), "own pod range") {
			t.Errorf("registering with a range gave %v", err)
		}
	})
}

func TestNodeThatAnnouncesAnothersKeyCutsNoOneOff(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	liar := site.AddNode(site.Near) // the oldest
	site.AddNode(site.Near)
	site.AddNode(site.Far)
	c := testkit.NewFileCluster(t, site)
	c.Nodes = c.Nodes[1:]
	shareKeys(t, c.Start(encrypt))
	pods := c.AddPods()
	testkit.WaitPromises(t, pods)
	annotate(t, c, liar, "podway.github.io/node", fmt.Sprintf(`{"version":1,"ranges":["10.244.1.0/24"],"publicKey":%q}`,
		testkit.Status(t, c.Nodes[1]).Encryption.PublicKey))
	testkit.WaitProblem(t, c.Nodes[0], "same WireGuard key")
	testkit.WaitPromises(t, pods)
}
