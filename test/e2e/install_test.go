//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// prepareAsInTheField leaves the nodes as installers and cloud providers do.
func prepareAsInTheField(c *kubelab.Cluster) {
	c.Nodes[0].Shell("mkdir -p /opt/cni/bin && chown 1001 /opt/cni/bin")
	c.Kubectl("patch", "node", "node2", "--subresource=status", "--patch",
		`{"status":{"conditions":[{"type":"NetworkUnavailable","status":"True","reason":"NoRouteCreated"}]}}`)
}

// The scene's pods are running, so the binaries below were enough.
func podsStartWithNoOtherCNIBinary(s *scene) {
	for _, n := range s.Nodes {
		if got, want := strings.Fields(n.Shell("ls -A /opt/cni/bin")), []string{
			"loopback", "podway", "podway-ipam", "podwayctl",
		}; !slices.Equal(got, want) {
			s.t.Errorf("%s has the plugins %v, want %v", n.Name, got, want)
		}
	}
	client := s.clients[0]
	s.pass(trip{from: client, network: "tcp", to: "127.0.0.1:3000", server: client.name})
}

// The lab boots its nodes with forwarding off.
func forwardingIsTurnedOn(s *scene) {
	if privileged := s.daemon("node1").Spec.Containers[0].SecurityContext.Privileged; privileged != nil && *privileged {
		s.t.Error("the daemon is privileged")
	}
	for _, n := range s.Nodes {
		for _, key := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding"}[:len(s.PodCIDRs)] {
			if value := n.Shell("cat /proc/sys/net/" + key); value != "1\n" {
				s.t.Errorf("%s is %q on %s", key, value, n.Name)
			}
		}
	}
}

func (s *scene) networkCondition(n *kubelab.Node) corev1.NodeCondition {
	s.t.Helper()
	node, err := n.Object()
	lab.Must(s.t, "reading "+n.Name, err)
	return kubelab.Condition(node, corev1.NodeNetworkUnavailable)
}

func cloudProvidersConditionIsCleared(s *scene) {
	if condition := s.networkCondition(s.node("node2")); condition.Status != corev1.ConditionFalse {
		s.t.Errorf("the condition is %+v", condition)
	}
}

func everyoneReachesEveryoneWithoutNAT(s *scene) {
	for _, client := range s.clients {
		for _, other := range s.clients {
			s.pass(trips(client, other.addrs, report.Port, other, true)...)
		}
		for _, machine := range s.machines {
			// A node chooses its source address by the path, so the test does not name one.
			for _, t := range slices.Concat(
				trips(client, machine.addrs, report.Port, machine, true),
				trips(machine, client.addrs, report.Port, client, false),
			) {
				// A UDP server that is bound to no address may answer from another one.
				if t.network == "tcp" || t.server == client.name {
					s.pass(t)
				}
			}
		}
		for family, addr := range s.outside.addrs {
			s.pass(trip{
				client, "tcp", hostAndPort(addr, report.Port), s.outside.name, s.node(client.node).Addrs[family],
			})
		}
	}
}

// refused fails unless the API server refuses a patch in the given words.
func (s *scene) refused(token, path, patch, words string) {
	s.t.Helper()
	if err := s.TryPatch(token, path, patch); err == nil || !strings.Contains(err.Error(), words) {
		s.t.Errorf("patching %s with %s: got %v, want a refusal with %q", path, patch, err, words)
	}
}

func daemonChangesOnlyItsOwnFields(s *scene) {
	token := strings.TrimSpace(s.Kubectl("create", "token", "podway", "--namespace=kube-system",
		"--bound-object-kind=Pod", "--bound-object-name="+s.daemon("node1").Name))
	unbound := strings.TrimSpace(s.Kubectl("create", "token", "podway", "--namespace=kube-system"))
	const (
		own        = "/api/v1/nodes/node1/status"
		annotation = `{"metadata":{"annotations":{"podway.github.io/node":"{}"}}}`
		condition  = `{"status":{"conditions":[{"type":"NetworkUnavailable","status":"True"}]}}`
	)
	s.await("the policy is in force", func() error {
		if err := s.TryPatch(unbound, own, annotation); err == nil {
			return fmt.Errorf("a token of no pod may patch %s", own)
		}
		return nil
	})
	for _, patch := range []string{annotation, condition} {
		lab.Must(s.t, "patching the daemon's own Node", s.TryPatch(token, own, patch))
		s.refused(token, "/api/v1/nodes/node2/status", patch, "only the Node that its pod runs on")
		s.refused(unbound, own, patch, "only the Node that its pod runs on")
	}
	for patch, words := range map[string]string{
		`{"metadata":{"labels":{"team":"a"}}}`:                                     "no metadata but",
		`{"metadata":{"labels":{"kubernetes.io/os":null}}}`:                        "no metadata but",
		`{"metadata":{"finalizers":["example.com/keep"]}}`:                         "no metadata but",
		`{"metadata":{"annotations":{"podway.github.io/endpoint":"203.0.113.2"}}}`: "no metadata but",
		`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`:            "no status but",
		`{"status":{"addresses":[{"type":"ExternalIP","address":"203.0.113.2"}]}}`: "no status but",
		`{"status":{"capacity":{"pods":"1"}}}`:                                     "no status but",
	} {
		s.refused(token, own, patch, words)
	}
	s.refused(token, "/api/v1/nodes/node1", `{"spec":{"unschedulable":true}}`, "cannot patch resource")
}

// containerd passes its own burst with each limit, which must not void the limit.
func bandwidthAnnotationsShapeThePod(s *scene) {
	s.Apply(strings.Replace(pod("shaped", "shaped", "node2", tester, ""), "metadata: {",
		"metadata: {annotations: {kubernetes.io/ingress-bandwidth: 7M, kubernetes.io/egress-bandwidth: 9M}, ", 1))
	shaped := s.pods("shaped", 1)[0]
	s.pass(trips(s.clients[2], shaped.addrs, report.Port, shaped, true)...)
	lab.Must(s.t, "reading the queues", holds(s.node("node2").Shell("tc qdisc show"), "rate 7Mbit", "rate 9Mbit"))
	s.Kubectl("delete", "pod", "shaped")
	if queues := s.node("node2").Shell("tc qdisc show"); strings.Contains(queues, "Mbit") {
		s.t.Errorf("the deleted pod left:\n%s", queues)
	}
}
