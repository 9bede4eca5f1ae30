package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// waitDetourRules waits until a node has all the rules that only detours need, or none of them.
func waitDetourRules(t *testing.T, n *lab.Node, want bool) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint("the rules for detours are there: ", want), func() error {
		state := n.Sh("ip rule; nft list table inet podway; grep -H . /proc/sys/net/ipv4/conf/eth0/rp_filter")
		for _, rule := range []string{"1121:", "1123:", "chain before-routing", "chain output", "rp_filter:2"} {
			if strings.Contains(state, rule) != want {
				return fmt.Errorf("%q is wrong in:\n%s", rule, state)
			}
		}
		return nil
	})
}

func TestANodeHasTheRulesForDetoursOnlyWhileItNeedsThem(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	node, neighbour := site.AddNode(site.Near), site.AddNode(site.Near)
	c := testkit.NewFileCluster(t, site).Start("--fast-path=false")
	pods := c.AddPods()
	waitDetourRules(t, node, false)
	testkit.WaitPromises(t, pods)
	if table := node.Sh("nft list table inet podway-pods"); strings.Contains(table, "type nat") {
		t.Errorf("with no hostPort the node has NAT chains for them:\n%s", table)
	}

	node.Sh("ip rule add priority 5270 lookup 52")
	waitDetourRules(t, node, true)
	node.Sh("ip rule del priority 5270")
	waitDetourRules(t, node, false)

	site.AddNode(site.Far)
	lab.WriteClusterFile(t, c.File, site.Nodes, site.ServiceRanges())
	waitDetourRules(t, node, true)
	lab.WriteClusterFile(t, c.File, []*lab.Node{node, neighbour}, site.ServiceRanges())
	waitDetourRules(t, node, false)
}

func TestALargeAnswerFromAPeersSecondAddressLeavesTheTunnelsMTU(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	node, peer := site.AddNode(site.Near), site.AddNode(site.Near)
	pods := testkit.NewFileCluster(t, site).Start("--mode=vxlan", "--fast-path=false").AddPods()
	testkit.WaitRoutes(t, peer.Host, owned.Tunnel, node.Ranges...)
	second := netip.MustParseAddrPort("192.168.1.200:5353")
	peer.AddAddr("eth0", netip.PrefixFrom(second.Addr(), 24))
	var server *net.UDPConn
	lab.Must(t, "listening", peer.Do(func() (err error) {
		server, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(second))
		return err
	}))
	defer server.Close()
	client, err := pods[0].DialContext(t.Context(), "udp", second.String())
	lab.Must(t, "dialling", err)
	defer client.Close()

	answer := make([]byte, 1460)
	lab.Eventually(t, "the answer arrives", func() error {
		deadline := time.Now().Add(time.Second)
		_, _ = client.SetDeadline(deadline), server.SetDeadline(deadline)
		_, _ = client.Write([]byte("?"))
		_, from, err := server.ReadFromUDP(answer)
		if err != nil {
			return err
		}
		_, _ = server.WriteToUDP(answer, from)
		_, err = client.Read(answer)
		return err
	})
	// Full-sized segments make the tunnel device look at its path MTU.
	pod := pods[0].Addrs[0]
	_, err = peer.Reach(lab.TCP, echo(pod), lab.Patience)
	lab.Must(t, "reaching the pod through the tunnel", err)
	if route := peer.Sh("ip route get " + pod.String()); strings.Contains(route, "mtu") {
		t.Errorf("the peer has lowered the tunnel's MTU: %s", route)
	}
}
