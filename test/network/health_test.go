package network

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// block makes the router drop a UDP port, as a security group does.
func block(c *testkit.Cluster, port int) (allow func()) {
	c.Router.Run("nft", fmt.Sprintf(
		"table inet blocked { chain pass { type filter hook forward priority 0; udp dport %d drop; }; }", port))
	return func() { c.Router.Run("nft", "delete table inet blocked") }
}

func readyz(t *testing.T, n *lab.Node) int {
	t.Helper()
	response, err := n.HTTP().Get(lab.HealthURL + "/readyz")
	lab.Must(t, "asking /readyz", err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestBlockedPortIsNamedAndKeepsAStartingDaemonFromBeingReady(t *testing.T) {
	t.Parallel()
	for encryption, port := range map[string]int{"off": 4789, "wireguard": 51871} {
		t.Run(encryption, func(t *testing.T) {
			t.Parallel()
			flag, words := "--encryption="+encryption, fmt.Sprint("UDP port ", port)
			c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.IPv4)).Start(flag)
			near, far := c.Nodes[0], c.Nodes[2]
			testkit.WaitStatus(t, far, "reaches its peers", func(s testkit.DaemonStatus) bool {
				return s.PeerHealth["answers"] == 2
			})
			allow := block(c, port)
			_ = far.Daemon.Stop(syscall.SIGKILL)
			c.StartDaemon(far, flag)
			testkit.WaitProblem(t, near, "node3 is up", words)
			c.API.WaitEvent(far.Name, "none answers", words)
			if code := readyz(t, far); code != http.StatusServiceUnavailable {
				t.Errorf("/readyz of the node that reaches no peer says %d", code)
			}
			if code := readyz(t, near); code != http.StatusOK {
				t.Errorf("/readyz of a node that runs says %d", code)
			}
			allow()
			far.WaitReady()
			testkit.WaitWell(t, near)

			before := len(testkit.Get[corev1.EventList](c.API, "/api/v1/events?fieldSelector=source=podway").Items)
			c.Far.Sh("for link in $(ip -o link show type veth | cut -d' ' -f2 | cut -d@ -f1); do " +
				"ip link set $link down; done")
			s := testkit.WaitStatus(t, near, "takes the peer to be down", func(s testkit.DaemonStatus) bool {
				return s.PeerHealth["down"] == 1
			})
			after := len(testkit.Get[corev1.EventList](c.API, "/api/v1/events?fieldSelector=source=podway").Items)
			if len(s.Problems) > 0 || after > before {
				t.Errorf("a peer that is down gave %d Events, and the problems %v", after-before, s.Problems)
			}
		})
	}
}
