//go:build e2e && vm

package e2e

import (
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

// This runs under emulation, which leaves time for one node and no DNS.
func TestManifestOnCgroupV2(t *testing.T) {
	s := newScene(t, kubelab.Start(t, kubelab.Options{
		Stack: lab.IPv4, PodCIDRs: lab.Prefixes("10.244.0.0/16"), OneNode: true,
	}))
	t.Log("the node is registered")
	s.InstallPodway()
	s.StartProxy(kubelab.NFTables)
	s.AwaitRollout()
	t.Log("Podway is ready")
	s.Apply(pod("first", "client", "node1", tester, "") + pod("second", "client", "node1", tester, ""))
	s.clients = s.pods("client", 2)
	everyoneReachesEveryoneWithoutNAT(s)

	cgroup := s.Nodes[0].Shell(`cat "$(dirname "$(grep -lx podwayd /proc/[0-9]*/comm)")/cgroup"`)
	lab.Must(t, "reading the daemon's cgroup", holds(cgroup, "0::/", "kubepods"))
	lab.Must(t, "reading the node's cgroups", holds(s.Nodes[0].Shell("stat -fc %T /sys/fs/cgroup"), "cgroup2fs"))
}
