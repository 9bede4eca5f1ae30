//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// refusedRange lies inside the lab's service range.
const refusedRange = "10.100.0.0/24"

const chartDataDir = "/var/lib/other/podway"

func giveNode3AServiceRange(s *scene) {
	ranges, _ := json.Marshal(s.Stack.Pick(refusedRange, "fd00:10:244:99::/64"))
	s.Kubectl("patch", "node", "node3", "--patch",
		fmt.Sprintf(`{"spec":{"podCIDR":%q,"podCIDRs":%s}}`, refusedRange, ranges))
}

func (s *scene) chartValues() []string {
	return []string{
		"cni.confDir=" + s.CNIConfDir, "cni.binDir=" + s.CNIBinDir, "dataDir=" + chartDataDir, "maxUnavailable=3",
		"metrics.enabled=true",
	}
}

func (s *scene) daemonLog(node string) (string, error) {
	return s.TryKubectl("logs", "--namespace=kube-system", s.daemon(node).Name)
}

func podwayctlIsOnANodeWhoseDaemonCannotStart(s *scene) {
	s.Helm(append(s.chartValues(), "extraArgs={--no-such-flag}")...)
	s.await("the node's podwayctl reports the daemon's last words", func() error {
		out, _ := s.Nodes[0].TryShell(s.CNIBinDir + "/podwayctl report - | tar -xzO")
		return holds(out, "unknown flag: --no-such-flag")
	})
}

// With no kube-proxy, the API server's ClusterIP leads nowhere.
func logNamesTheSettingForTheAPIServer(s *scene) {
	s.Helm(s.chartValues()...)
	s.await("the log names the setting", func() error {
		log, err := s.daemonLog("node1")
		if err != nil {
			return err
		}
		return holds(log, "10.96.0.1", "--api-server")
	})
}

// awaitRanges waits until a node has a range in each of the cluster's CIDRs.
func (s *scene) awaitRanges(n *kubelab.Node) {
	s.t.Helper()
	s.await(n.Name+" has its ranges", func() error {
		node, err := n.Object()
		if err != nil {
			return err
		}
		for family, cidr := range s.PodCIDRs {
			if ranges := node.Spec.PodCIDRs; len(ranges) <= family ||
				!cidr.Overlaps(netip.MustParsePrefix(ranges[family])) {
				return fmt.Errorf("it has %v", ranges)
			}
		}
		return nil
	})
}

func (s *scene) allocatorValues() []string {
	return append(s.chartValues(), "apiServer="+s.APIServer, "rangeAllocator.enabled=true",
		"clusterCIDRs={"+kubelab.Join(s.PodCIDRs)+"}")
}

func allocatorAssignsRanges(s *scene) {
	s.Helm(s.allocatorValues()...)
	for _, n := range s.Nodes[:2] {
		s.awaitRanges(n)
		n.AwaitReady()
	}
}

func allocatorChangesOnlyRanges(s *scene) {
	token := strings.TrimSpace(s.Kubectl("create", "token", "podway-controller", "--namespace=kube-system"))
	for _, patch := range []string{
		`{"spec":{"unschedulable":true}}`,
		`{"spec":{"taints":[{"key":"a","effect":"NoExecute"}]}}`,
		`{"metadata":{"labels":{"team":"a"}}}`,
		`{"metadata":{"annotations":{"podway.github.io/extra-ranges":"10.245.0.0/24"}}}`,
	} {
		s.refused(token, "/api/v1/nodes/node1", patch, "nothing of a Node but the pod ranges")
	}
}

func overlapIsExplainedAndContained(s *scene) {
	// The scheduler avoids node3, so the stuck pod is bound by name.
	s.Apply(pod("stuck", "stuck", "node3", tester, "nodeName: node3") +
		pod("first", "healthy", "node1", tester, "") + pod("second", "healthy", "node2", tester, ""))
	for _, object := range []string{"node/node3", "pod/stuck"} {
		s.await("kubectl describe explains "+object, func() error {
			return holds(s.Kubectl("describe", object), refusedRange, "overlaps", "10.96.0.0/12",
				"drain and delete the Node")
		})
	}
	if stuck := s.list("app=stuck")[0]; stuck.Status.PodIP != "" {
		s.t.Errorf("the pod got %s", stuck.Status.PodIP)
	}
	s.await("new pods avoid node3", func() error {
		return holds(s.Kubectl("get", "node/node3", "--output=jsonpath={.spec.taints}"),
			"node.kubernetes.io/network-unavailable")
	})
	healthy := s.pods("healthy", 2)
	s.pass(trips(healthy[0], healthy[1].addrs, report.Port, healthy[1], true)...)
	if routes := s.node("node1").Shell("ip route show " + refusedRange); routes != "" {
		s.t.Errorf("node1 takes service addresses to node3: %s", routes)
	}
	metrics, err := kubelab.Fetch(kubelab.HTTPClient(s.Control, nil, ""),
		"http://"+hostAndPort(s.node("node3").Addrs[0], 9763)+"/metrics")
	lab.Must(s.t, "reading the metrics", err)
	lab.Must(s.t, "looking for what the alert needs", holds(metrics, `podway_problems{kind="PodRangeRefused"} 1`))
}

func remedyForTheOverlapWorks(s *scene) {
	n := s.node("node3")
	s.Kubectl("drain", n.Name, "--ignore-daemonsets", "--force")
	s.Kubectl("delete", "node", n.Name)
	n.RestartKubelet()
	s.awaitRanges(n)
	n.AwaitReady()
	s.Apply(pod("third", "healthy", n.Name, tester, ""))
	healthy := s.pods("healthy", 3)
	s.pass(trips(healthy[0], healthy[2].addrs, report.Port, healthy[2], true)...)
}
