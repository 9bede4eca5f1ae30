//go:build vm

package flows

import (
	"testing"

	"github.com/podway/podway/test/testkit"
)

func TestEveryWayToAPodCountsOnceWithIPVS(t *testing.T) { testEveryWay(t, "ipvs") }

// This one is for a kernel before 6.4.
func TestAnOldKernelCostsFlowsAndNoPod(t *testing.T) {
	s, n := oneNode(t, "10.244.1.0/24")
	s.Start("--flows")
	s.serve(n.Host, 80)
	s.call(n.AddPod("web").Host, n.Addrs[0], 80)
	testkit.WaitProblem(t, n, "no flow is recorded", "Linux 6.4")
	s.want(s.ctl(n, "flows"), 1, "no flow is recorded", "Linux 6.4")
	s.want(s.ctl(n, "drops"), 0, "No drops")
}
