package ranges

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("helm"), testkit.Tool("ip"))
}

const clusterCIDRs = "--cluster-cidr=10.244.0.0/16,10.245.0.0/16,fd00:10:244::/48"

func list(c *testkit.Cluster, n *lab.Node, ranges string) {
	c.API.Patch("/api/v1/nodes/"+n.Name,
		fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, owned.ExtraRangesAnnotation, ranges))
}

func listed(c *testkit.Cluster, node string) string {
	return testkit.Get[corev1.Node](c.API, "/api/v1/nodes/"+node).Annotations[owned.ExtraRangesAnnotation]
}

// waitOpen waits until exactly these extra ranges take new pods.
func waitOpen(t *testing.T, n *lab.Node, ranges ...string) {
	t.Helper()
	testkit.WaitStatus(t, n, fmt.Sprint("has opened ", ranges), func(s testkit.DaemonStatus) bool {
		var open []string
		for _, r := range s.Ranges {
			if r.Extra && !r.Closed {
				open = append(open, r.Range)
			}
		}
		return slices.Equal(open, ranges)
	})
}

func wantIn(t *testing.T, addr netip.Addr, cidr string) {
	t.Helper()
	if !netip.MustParsePrefix(cidr).Contains(addr) {
		t.Fatalf("the pod has %s, want an address in %s", addr, cidr)
	}
}

func ctl(c *testkit.Cluster, args ...string) string {
	enter := "sh -c 'case $0 in"
	for _, n := range c.Nodes {
		enter += fmt.Sprintf(" %s) exec nsenter --net=%s %s $1 --data-dir %s;;", n.Name, n.Path,
			testkit.Bin("podwayctl"), n.DataDir)
	}
	args = append(args, "--kubeconfig", c.API.Kubeconfig(testkit.AdminToken), "--exec", enter+" esac' {node}")
	out, _ := c.Router.Try(testkit.Bin("podwayctl"), args...)
	return out
}

// startController runs it with exactly the chart's rights.
func startController(c *testkit.Cluster, flags ...string) *lab.Process {
	args := []string{"controller", "--kubeconfig", c.API.AccountKubeconfig("podway-controller")}
	return c.Router.Start(exec.Command(testkit.Bin("podwayd"), append(args, flags...)...))
}
