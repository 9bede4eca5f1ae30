//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// stream repeats the UDP trips until stop is called. Nothing is sent twice, so one lost packet fails the test.
func (s *scene) stream(all []trip) (stop func()) {
	const batch = 100
	ctx, cancel := context.WithCancel(s.t.Context())
	var flows sync.WaitGroup
	var exchanges atomic.Int64
	for _, t := range all {
		if t.network != "udp" {
			continue
		}
		flows.Go(func() {
			for ctx.Err() == nil {
				if err := t.make(report.Errand{
					Count: batch, Pause: 5 * time.Millisecond, Timeout: requestTimeout,
				}); err != nil {
					s.t.Errorf("at %s: %v", time.Now().Format(time.TimeOnly), err)
					return
				}
				exchanges.Add(batch)
			}
		})
	}
	return func() {
		cancel()
		flows.Wait()
		s.t.Logf("%d UDP exchanges passed", exchanges.Load())
	}
}

func upgradeAndRollbackLoseNoPacket(s *scene) {
	near, direct, far, backend := s.clients[0], s.clients[1], s.clients[2], s.backends()[1]
	all := slices.Concat(
		trips(near, direct.addrs, report.Port, direct, true),
		trips(near, far.addrs, report.Port, far, true),
		trips(s.machines[2], direct.addrs, report.Port, direct, false),
		trips(far, s.outside.addrs, report.Port, s.outside, false),
		trips(direct, s.clusterIPs(backend.name), 80, backend, true),
		trips(s.outside, s.node(backend.node).Addrs, backendHostPort+1, backend, true),
	)
	s.passSoon(all...)
	before := s.networkCondition(s.node("node2"))
	defer s.stream(all)()

	for _, step := range []struct{ command, version string }{
		{"set image daemonset/podway podwayd=podway:next", "lab-next"},
		{"rollout undo daemonset/podway", "lab-current"},
	} {
		s.Kubectl(append(strings.Fields(step.command), "--namespace=kube-system")...)
		s.AwaitRollout()
		for _, n := range s.Nodes {
			lab.Must(s.t, "asking the plugin on "+n.Name+" for its version",
				holds(n.Shell("/opt/cni/bin/podway </dev/null"), step.version))
		}
		// The pod from one version is deleted by the other.
		s.Kubectl("delete", "pod", "--selector=app=new", "--ignore-not-found")
		s.Apply(pod("new", "new", "node3", tester, ""))
		added := s.pods("new", 1)[0]
		s.pass(trips(near, added.addrs, report.Port, added, true)...)
	}
	if after := s.networkCondition(s.node("node2")); after.Status != before.Status ||
		!after.LastTransitionTime.Equal(&before.LastTransitionTime) {
		s.t.Errorf("the restarts changed the condition from %+v to %+v", before, after)
	}
}

// traces lists all that is Podway's on a node.
func (s *scene) traces(n *kubelab.Node) string {
	return n.Shell(fmt.Sprintf(`
ip -o link | grep -o ': pw[^:@]*' || true
for family in -4 -6; do
	ip $family route show table all proto %[1]d | sed 's/^/route /'
	ip $family -details rule | grep 'proto %[1]d' | sed 's/^/rule /'
done
nft list tables | grep podway || true
find %s %s/podway* %s %s /run/podway ! -type d 2>/dev/null || true
`, owned.Protocol, cmp.Or(s.CNIConfDir, owned.CNIConfDir), cmp.Or(s.CNIBinDir, owned.CNIBinDir), owned.DataDir,
		chartDataDir))
}

// The two functions below take the ways of docs/install.md that need no podwayctl.

// The DaemonSet gets no record of an earlier apply, as after "kubectl create" or a server-side apply.
func uninstallLeavesNothing(s *scene) {
	s.leavesNothing(func() {
		s.Kubectl("annotate", "--namespace=kube-system", "daemonset/podway", corev1.LastAppliedConfigAnnotation+"-")
		s.Kubectl("apply", "--filename="+kubelab.Repo("conf/uninstall.yaml"))
		s.AwaitRollout()
		s.Kubectl("delete", "--filename="+kubelab.Repo("conf/podway.yaml"))
	})
}

func helmUninstallLeavesNothing(s *scene) {
	s.leavesNothing(func() {
		s.RunHelm("upgrade", "podway", kubelab.Repo("conf/chart"), "--reuse-values", "--set=uninstall=true")
		s.AwaitRollout()
		s.RunHelm("uninstall", "podway")
	})
}

func (s *scene) leavesNothing(uninstall func()) {
	lab.Must(s.t, "looking at node3 before", holds(s.traces(s.node("node3")),
		": pwv", "route ", "rule ", "table inet podway", "10-podway.conflist", "/podway-ipam", "/podway/node.json",
		"/run/podway/"))
	uninstall()
	s.await("Podway's pods are gone", func() error {
		if pods := s.Kubectl("get", "pods", "--namespace=kube-system", "--selector=app.kubernetes.io/part-of=podway",
			"--output=name"); pods != "" {
			return fmt.Errorf("there are still %s", pods)
		}
		return nil
	})
	for _, n := range s.Nodes {
		if left := s.traces(n); left != "" {
			s.t.Errorf("%s still has:\n%s", n.Name, left)
		}
		node, err := n.Object()
		lab.Must(s.t, "reading "+n.Name, err)
		if left := node.Annotations[owned.NodeAnnotation] + s.networkCondition(n).Reason; left != "" {
			s.t.Errorf("the Node %s still says %s", n.Name, left)
		}
	}
	far := s.machines[len(s.machines)-1]
	s.pass(trips(s.machines[0], far.addrs, report.Port, far, true)...)
}
