package ctl

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// names waits until check has exactly one finding, with these words.
func (c *cluster) names(words ...string) {
	c.t.Helper()
	c.soon([]string{"check", "--timeout", "1s"}, 1, append(words, "Failed: 1 finding,")...)
}

// traces lists what a check could leave on a node.
func traces(t *testing.T, n *lab.Node) string {
	return n.Sh("ip -o link 2>/dev/null | cut -d: -f2; cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == \"0A\" "+
		"{print $2}'") + onNode(t, n, "leases").out
}

func TestCheckPassesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, stack := range []lab.Stack{lab.IPv6, lab.DualStack} {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			c := fileCluster(t, stack)
			c.Start()
			c.settle()
			before := traces(t, c.Nodes[0])
			o := c.ctl("check", "--timeout", "20s").
				want(0, "1 node1 ok ok direct ok vxlan", "3 node3 ok vxlan ok vxlan ok",
					fmt.Sprintf("Passed: %d probes on 3 nodes", len(c.Nodes[0].Ranges)*(3*2+6*5)))
			if strings.Contains(o.out, "Note") {
				t.Errorf("something was not tested: %s", o)
			}
			if after := traces(t, c.Nodes[0]); after != before {
				t.Errorf("the node had:\n%s\nand now has:\n%s", before, after)
			}
			report := decode[struct {
				Groups []struct{ Pairs []struct{ From, To string } }
			}](c.ctl("check", "--timeout", "20s", "--port", "4000", "--node", "node1,node3", "-o", "json").want(0))
			if pairs := report.Groups[0].Pairs; len(pairs) != 4 {
				t.Errorf("two nodes make the pairs %v", pairs)
			}
		})
	}
}

func TestCheckDealsALargeClusterIntoGroups(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	for range 13 {
		site.AddNode(site.Near)
	}
	started := testkit.NewFileCluster(t, site).Start("--mode", "vxlan", "--fast-path=false")
	c := withOperator(t, started, "--cluster-file", started.File)
	c.ctl("check", "--timeout", "20s").
		want(0, fmt.Sprintf("Passed: %d probes on 13 nodes", 13*2+(7*6+6*5)*5), "in 2 groups")
}

func TestCheckWorksWithoutSysAdmin(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.DualStack)
	c.Start()
	runProgram(t, c.Router, "env",
		append([]string{
			"WITH=setpriv --bounding-set=-sys_admin", testkit.Bin("podwayctl"), "check", "--timeout", "20s",
		}, c.reach...)...).
		want(0, "Note on node1, node2, node3", "CAP_SYS_ADMIN", "forwarding was not tested", "Passed: 72 probes")
}

func TestKilledCheckLeavesNothing(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.IPv4)
	c.Start()
	n := c.Nodes[0]
	before := traces(t, n)
	in, requests, err := os.Pipe()
	lab.Must(t, "making a pipe", err)
	defer requests.Close()
	cmd := exec.Command(testkit.Bin("podwayctl"), "session", "--data-dir", n.DataDir)
	cmd.Stdin = in
	session := n.Start(cmd)
	fmt.Fprintln(requests, `{"op": "open-trial", "input": 0}`)
	lab.Eventually(t, "the pod is there", func() error {
		if !strings.Contains(session.Output(), "listeners") {
			return fmt.Errorf("the session says %q", session.Output())
		}
		return onNode(t, n, "leases").is(0, "podwayctl-check")
	})
	_ = session.Stop(syscall.SIGKILL)
	lab.Eventually(t, "the pod is gone", func() error {
		if after := traces(t, n); after != before {
			return fmt.Errorf("the node has:\n%s", after)
		}
		return nil
	})
}

func TestCheckNamesTheCause(t *testing.T) {
	t.Parallel()
	const toNode3 = "between node1 and node3, node2 and node3"
	for name, test := range map[string]func(*cluster){
		"TunnelPortIsFirewalled": func(c *cluster) {
			c.Start()
			c.settle()
			rule(c.Router, "forward", "udp dport 4789 drop")
			c.names("TunnelBlocked "+toNode3, "Open UDP port 4789", "1 node1 ok ok direct FAIL vxlan")
		},
		"TunnelPortIsFirewalledOneWay": func(c *cluster) {
			c.Start()
			c.settle()
			rule(c.Nodes[2].Host, "input", "udp dport 4789 drop")
			c.names("TunnelBlocked " + toNode3)
		},
		"PathMTUIsSmallerThanTheNICs": func(c *cluster) {
			c.Start()
			// A switch drops larger frames without a word, and allows 4 bytes for a VLAN tag.
			c.Far.Run("ip", "link", "set", "port2", "mtu", "1396")
			c.names("PathMTU "+toNode3, "1350 bytes pass", "1450", "--mtu 1350")
			for _, n := range c.Nodes {
				_ = n.Daemon.Stop(syscall.SIGTERM)
			}
			c.Start("--mtu", "1350")
			c.soon([]string{"check"}, 0, "Passed")
		},
		// A veth computes no checksum, so the router does what the receiver would: it drops TCP inside the tunnel.
		"PingPassesAndTCPDoesNot": func(c *cluster) {
			c.Start()
			rule(c.Router, "forward", "udp dport 4789 @th,312,8 6 drop")
			c.names("TCPFails "+toNode3, "ping passes at full size", "ethtool -K pw-vxlan tx-checksum-ip-generic off")
		},
		"FabricDropsPodAddressesInDirectMode": func(c *cluster) {
			for _, n := range c.Nodes {
				c.StartDaemon(n, "--mode", "direct")
			}
			testkit.WaitProblem(c.t, c.Nodes[2], "none answers on the direct path") // and so it is never ready
			c.names("PodAddressesDropped "+toNode3, "--mode auto")
		},
		"AnotherRouteWins": func(c *cluster) {
			c.Start()
			c.Nodes[0].Run("ip", "route", "add", "10.244.3.0/25", "via", "192.168.1.1")
			c.names("MissingRoute on node1", "10.244.3.0/25 via 192.168.1.1 dev eth0")
			c.ctl("explain", "10.244.1.5", "10.244.3.5:80").want(1, "Path none", "10.244.3.0/25 via 192.168.1.1")
		},
		"RouteIsUnreachable": func(c *cluster) {
			c.Start()
			c.Nodes[2].Run("ip", "route", "add", "unreachable", "10.244.2.0/25")
			c.names("MissingRoute on node3", "10.244.2.0/24", "no route")
		},
		"DaemonIsDown": func(c *cluster) {
			c.Start()
			_ = c.Nodes[1].Daemon.Stop(syscall.SIGKILL)
			c.names("DaemonDown on node2", "2 node2 - - -")
			onNode(c.t, c.Nodes[1], "status").want(1, "podwayd does not answer")
		},
		"RangeIsRefused": func(c *cluster) {
			lab.WriteClusterFile(c.t, c.File, c.Nodes, lab.Prefixes("10.244.3.128/25"))
			c.Start()
			both := []string{"10.244.3.0/24 of node node3", "service range 10.244.3.128/25"}
			c.names(append(both, "RangeRefused on node3")...)
			onNode(c.t, c.Nodes[2], "status").want(1, append(both, "PodRangeRefused", "drain")...)
			onNode(c.t, c.Nodes[0], "peers").want(1, "node3 10.244.3.0/24 none", "its range is refused")
			run(c.t, c.Router, "preflight", "--cluster-file", c.File).want(1, both...)
		},
		"NodeDoesNotForward": func(c *cluster) {
			c.Start()
			rule(c.Nodes[1].Host, "forward", "drop")
			c.names("ForwardingBlocked on node2 From")
		},
		"NodeFirewallsItsPorts": func(c *cluster) {
			c.Start()
			rule(c.Nodes[1].Host, "input", "ct state new tcp dport != 4000 drop")
			c.names("HostFirewall on node2 From", "--port")
			c.soon([]string{"check", "--port", "4000"}, 0, "Passed")
		},
		"NodeIsCutOff": func(c *cluster) {
			c.Start()
			rule(c.Router, "forward", "drop")
			c.names("NodeUnreachable " + toNode3)
		},
		"TunnelPortsDiffer": func(c *cluster) {
			c.Start()
			_ = c.Nodes[2].Daemon.Stop(syscall.SIGTERM)
			c.StartDaemon(c.Nodes[2], "--vxlan-port", "8472")
			c.names("PortMismatch "+toNode3, "UDP port 4789", "UDP port 8472")
		},
		"OldMasqueradeRuleRemains": func(c *cluster) {
			c.Start()
			c.settle()
			c.Nodes[0].Run("nft", "add table ip old; add chain ip old out { type nat hook postrouting priority 100; };"+
				"add rule ip old out ip saddr 10.244.1.0/24 ip daddr 192.168.1.12 masquerade")
			c.names("SourceTranslated between node1 and node2", "arrived as 192.168.1.11")
		},
		"PingIsFiltered": func(c *cluster) {
			c.Start()
			rule(c.Router, "forward", "udp dport 4789 @th,312,8 1 drop")
			c.names("PingFails "+toNode3, "drops ICMP")
		},
		"NodeHasNoRange": func(c *cluster) {
			c.Start()
			_ = c.Nodes[2].Daemon.Stop(syscall.SIGTERM)
			c.Nodes[2].Ranges = nil
			lab.WriteClusterFile(c.t, c.File, c.Nodes, c.ServiceRanges())
			c.StartDaemon(c.Nodes[2])
			c.names("DaemonNotReady on node3", "--allocate-node-cidrs")
		},
		"NoKeyIsAnnounced": func(c *cluster) {
			c.Start("--encryption", "wireguard") // the cluster file has no keys
			c.names("NoKey on", "announced no WireGuard key")
		},
		"NodeCannotBeEntered": func(c *cluster) {
			c.Start()
			c.ctl("check", "--node", "node1,node9", "--timeout", "20s").
				want(1, "NoSession on node9", "no such host", "1 node1 ok -")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(fileCluster(t, lab.IPv4))
		})
	}
}
