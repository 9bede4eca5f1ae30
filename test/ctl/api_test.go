package ctl

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The scenarios share an API server, which costs more to start than any of them.
func TestWithAnAPIServer(t *testing.T) {
	t.Parallel()
	shared := apiCluster(t, lab.DualStack)
	shared.Start()
	shared.settle()
	for _, scenario := range []struct {
		name string
		run  func(*cluster)
	}{
		{"RuntimesOtherFolderIsNamed", runtimesOtherFolderIsNamed},
		{"ExplainTakesPodsNodesServicesAndAddresses", explainTakesEveryKindOfEnd},
		{"ListingsShareOneGrammar", listingsShareOneGrammar},
		{"ExplainAgreesWithPackets", explainAgreesWithPackets},
		{"PreflightReadsTheCluster", preflightReadsTheCluster},
		{"CheckNamesAPodThatDoesNotRun", checkNamesAPodThatDoesNotRun},
		{"ReportHoldsTheNodeWhenItsPodDoesNotRun", reportHoldsTheNodeWhenItsPodDoesNotRun},
		{"CheckFindsAPodWithoutALease", checkFindsAPodWithoutALease},
		{"Encryption", encryptionIsShownAndChecked},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(&cluster{shared.Cluster, t, shared.reach}) })
	}
}

// api runs a command with the kubeconfig alone.
func (c *cluster) api(args ...string) outcome {
	return run(c.t, c.Router, append(args, c.reach[:2]...)...)
}

func preflightReadsTheCluster(c *cluster) {
	c.api("preflight").want(0, `10.96.0.0/12, from ServiceCIDR "kubernetes"`,
		"Nodes 3; the smallest pod range holds 253 pods", "No problem")
	c.api("preflight", "--service-cidr", "10.244.2.0/23").
		want(1, "10.244.2.0/24 of node node2 overlaps", "of node node3 overlaps", "would work")
}

func checkNamesAPodThatDoesNotRun(c *cluster) {
	c.API.Patch("/api/v1/namespaces/kube-system/pods/podway-node2",
		`{"metadata": {"labels": {"app.kubernetes.io/name": "podway"}}}`)
	c.API.Patch("/api/v1/namespaces/kube-system/pods/podway-node2/status",
		`{"status": {"containerStatuses": [{"name": "podwayd",
			"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}`)
	c.api("check", "--node", "node2").want(1, "DaemonDown on node2", "podway-node2 is in CrashLoopBackOff")
	c.api("status", "--node", "node9").want(1, "no Podway pod runs on node node9", "--podway-namespace")
}

func encryptionIsShownAndChecked(c *cluster) {
	encrypt := func(n *lab.Node) {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		c.StartDaemon(n, "--encryption", "wireguard")
		n.WaitReady()
	}
	n := c.Nodes[0]
	rule(c.Router, "forward", "udp dport 51871 drop")
	encrypt(n)
	encrypt(c.Nodes[1])
	c.names("NoKey on node3", "1 node1 ok ok wireguard FAIL none")
	onNode(c.t, n, "status").want(1, "PeerUnreachable", "--encryption wireguard")
	_ = c.Nodes[2].Daemon.Stop(syscall.SIGTERM)
	c.StartDaemon(c.Nodes[2], "--encryption", "wireguard") // it reaches no peer, and so is not ready
	testkit.WaitStatus(c.t, c.Nodes[2], "takes pods", func(s testkit.DaemonStatus) bool { return s.Ready })
	c.names("WireGuardBlocked between node1 and node3, node2 and node3", "UDP port 51871", "never had a handshake")
	onNode(c.t, n, "peers").want(0, "HANDSHAKE", "s ago", "node3 10.244.3.0/24 wireguard 192.168.2.13 never")
	awaitMetrics(c.t, n, map[string]float64{
		`podway_peers{path="wireguard"}`: 2, "podway_wireguard_peers_without_handshake": 1,
		"podway_wireguard_handshake_age_seconds": 0.001,
	})
	c.ctl("explain", "node/node1", "10.244.2.1:80").want(0, "Path wireguard", "last handshake", "s ago")

	c.Router.Run("nft", "flush ruleset")
	type key struct{ PublicKey string }
	file := filepath.Join(c.Nodes[2].DataDir, "wireguard.key")
	private, old := read(c.t, file), decode[struct{ Encryption key }](onNode(c.t, c.Nodes[2], "status", "-o", "json")).
		Encryption
	o := c.ctl("rotate-key", "--node", "node3", "-o", "json").want(0)
	fresh := decode[key](o)
	if fresh == old || read(c.t, file) == private || strings.Contains(o.out, strings.TrimSpace(read(c.t, file))) {
		c.t.Errorf("the key was %v, and rotate-key says %s", old, o)
	}
	onNode(c.t, c.Nodes[2], "status").want(0, fmt.Sprint("WireGuard on UDP port 51871, public key ", fresh.PublicKey))
	c.soon([]string{"check"}, 0, "3 node3 ok wireguard ok wireguard ok", "Passed")
}
