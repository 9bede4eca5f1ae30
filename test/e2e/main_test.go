//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

func TestMain(m *testing.M) {
	if err := kubelab.Enter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// eachStack runs a test side by side for IPv4 and for dual-stack.
func eachStack(t *testing.T, test func(*testing.T, lab.Stack)) {
	t.Parallel()
	for _, stack := range []lab.Stack{lab.IPv4, lab.DualStack} {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			test(t, stack)
		})
	}
}

// The scenarios share a cluster, since starting one costs more than most of them.
func TestManifest(t *testing.T) {
	eachStack(t, func(t *testing.T, stack lab.Stack) {
		c := kubelab.Start(t, kubelab.Options{
			Stack: stack, PodCIDRs: stack.Pick("192.168.128.0/18", "fd00:10:244::/56"),
		})
		prepareAsInTheField(c)
		modes := []kubelab.ProxyMode{kubelab.IPTables, kubelab.NFTables}
		if os.Getenv("PODWAY_LAB_PROXY") == string(kubelab.NoProxy) {
			modes = []kubelab.ProxyMode{kubelab.NoProxy}
		}
		c.Complete(modes[0])
		s := newScene(t, c)
		s.startPods()

		s.run("PodsStartWithNoOtherCNIBinary", podsStartWithNoOtherCNIBinary)
		s.run("ForwardingIsTurnedOn", forwardingIsTurnedOn)
		s.run("CloudProvidersConditionIsCleared", cloudProvidersConditionIsCleared)
		s.run("EveryoneReachesEveryoneWithoutNAT", everyoneReachesEveryoneWithoutNAT)
		s.run("DaemonChangesOnlyItsOwnFields", daemonChangesOnlyItsOwnFields)
		s.run("BandwidthAnnotationsShapeThePod", bandwidthAnnotationsShapeThePod)
		for _, mode := range modes {
			s.run(string(mode), func(s *scene) {
				if mode != modes[0] {
					s.StartProxy(mode)
					s.awaitNoIPTablesServices()
				}
				s.run("ClusterIPSpreadsConnections", clusterIPSpreadsConnections)
				s.run("PodReachesItself", podReachesItself)
				s.run("ClusterDNS", clusterDNS)
				s.run("NodePort", nodePort)
				s.run("NodePortWithLocalPolicy", nodePortWithLocalPolicy)
				s.run("HostPort", hostPort)
				s.run("MarkedPacketIsMasqueradedOnce", markedPacketIsMasqueradedOnce)
				s.run("IngressServesItsOwnCertificate", ingressServesItsOwnCertificate)
				s.run("LoadBalancerAsOnK3s", loadBalancerAsOnK3s)
			})
		}
		s.run("ExamplePoliciesOpenWhatTheySay", examplePoliciesOpenWhatTheySay)
		s.run("KubectlPodwayReachesEveryNode", kubectlPodwayReachesEveryNode)
		s.run("UpgradeAndRollbackLoseNoPacket", upgradeAndRollbackLoseNoPacket)
		if modes[0] == kubelab.NoProxy {
			s.run("LostValueStopsTheRollout", lostValueStopsTheRollout)
			s.run("AllNodesRebootAtOnce", allNodesRebootAtOnce)
		}
		s.run("UninstallLeavesNothing", uninstallLeavesNothing)
	})
}

// This cluster is the awkward one: nothing assigns pod ranges, no kube-proxy
// runs, and the CNI folders are k3s's. Each step builds on the one before.
func TestChart(t *testing.T) {
	eachStack(t, func(t *testing.T, stack lab.Stack) {
		s := newScene(t, kubelab.Start(t, kubelab.Options{
			Stack: stack, PodCIDRs: stack.Pick("10.244.0.0/16", "fd00:10:244::/56"), NoRanges: true, Flat: true,
			CNIConfDir: "/var/lib/rancher/k3s/agent/etc/cni/net.d", CNIBinDir: "/var/lib/rancher/k3s/data/cni",
		}))
		giveNode3AServiceRange(s)
		_ = s.run("PodwayctlIsOnANodeWhoseDaemonCannotStart", podwayctlIsOnANodeWhoseDaemonCannotStart) &&
			s.run("LogNamesTheSettingForTheAPIServer", logNamesTheSettingForTheAPIServer) &&
			s.run("AllocatorAssignsRanges", allocatorAssignsRanges) &&
			s.run("AllocatorChangesOnlyRanges", allocatorChangesOnlyRanges) &&
			s.run("OverlapIsExplainedAndContained", overlapIsExplainedAndContained) &&
			s.run("RemedyForTheOverlapWorks", remedyForTheOverlapWorks) &&
			s.run("IngressOnALoadBalancerAddressOutlivesItsNode", ingressOutlivesItsNode) &&
			s.run("Taints", taints) &&
			s.run("UninstallLeavesNothing", helmUninstallLeavesNothing)
	})
}
