package network

import (
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The fast path takes a second or two to load just then, which must not hold up the peers' announcements.
func TestFirstPodReachesATunnelledNodeWithoutNATAtOnce(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.IPv4))
	near, far := c.Nodes[0], c.Nodes[2]
	c.StartDaemon(near)
	near.WaitConflist()
	for _, n := range c.Nodes[1:] {
		c.StartDaemon(n)
	}
	far.WaitConflist()
	pod := near.AddPod("first")
	wantSeen(t, pod.Host, echo(far.Addrs[0]), pod.Addrs[0])
}
