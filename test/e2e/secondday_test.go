//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"github.com/podway/podway/test/internal/kubelab"
)

func (s *scene) passThroughServices() {
	for i, backend := range s.backends() {
		for _, client := range s.pods("client", len(s.Nodes)) {
			s.passSoon(trip{from: client, network: "tcp", to: backend.name + ":80", server: backend.name})
		}
		for _, entry := range s.Nodes {
			s.passSoon(trips(s.outside, entry.Addrs, uint16(backendNodePort+i), backend, false)...)
		}
	}
}

// expectStoppedRollout waits until the first upgraded node names the lost value, and checks that Services work.
func (s *scene) expectStoppedRollout(problem, value string) {
	s.await("a node says why it is not ready", func() error {
		return holds(s.Kubectl("get", "events", "--field-selector=reason="+problem), value)
	})
	s.passThroughServices()
	counts := s.Kubectl("get", "daemonset/podway", "--namespace=kube-system",
		"--output=jsonpath={.status.updatedNumberScheduled} {.status.numberReady}")
	if want := fmt.Sprint(1, " ", len(s.Nodes)-1); strings.TrimSpace(counts) != want {
		s.t.Errorf("the updated and the ready pods are %q, want %q", counts, want)
	}
}

// The default manifest is the chart without the value that turned the proxy on.
func lostValueStopsTheRollout(s *scene) {
	s.Kubectl("apply", "--filename="+kubelab.Repo("conf/podway.yaml"))
	s.expectStoppedRollout("ServiceProxyTurnedOff", "serviceProxy.enabled")
	s.Kubectl("rollout", "undo", "daemonset/podway", "--namespace=kube-system")
	s.AwaitRollout()
}

// No node has the kubelet's kubeconfig at a path that the daemon knows, and Docker's FORWARD policy is there at boot.
func allNodesRebootAtOnce(s *scene) {
	for _, n := range s.Nodes {
		n.PowerOff()
		n.Shell("rm /etc/kubernetes/kubelet.conf; iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
	}
	// Until the kubelets report again, the pods would pass for ready at their old addresses.
	for _, pod := range s.list("") {
		s.Kubectl("patch", "pod", pod.Name, "--namespace="+pod.Namespace, "--subresource=status", "--patch",
			`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	}
	for _, n := range s.Nodes {
		n.RestartKubelet()
	}
	s.pods("client", len(s.Nodes))
	s.AwaitRollout()
	s.passThroughServices()
	for _, n := range s.Nodes {
		if log := s.Kubectl("logs", "--namespace=kube-system", s.daemon(n.Name).Name); !strings.Contains(log,
			"using another address") {
			s.t.Errorf("%s found the API server some other way:\n%s", n.Name, log)
		}
	}
}
