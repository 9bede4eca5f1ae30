//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

var usedAddresses = regexp.MustCompile(`(?m)^podway_addresses\{.*state="used".*\} (\d+)$`)

// awaitLeases waits until a node counts so many used addresses in each family.
func (s *scene) awaitLeases(n *kubelab.Node, count int) {
	s.t.Helper()
	client := kubelab.HTTPClient(s.Control, nil, "")
	s.await(fmt.Sprintf("%s uses %d addresses", n.Name, count), func() error {
		metrics, err := kubelab.Fetch(client, "http://"+hostAndPort(n.Addrs[0], 9763)+"/metrics")
		if err != nil {
			return err
		}
		lines := usedAddresses.FindAllStringSubmatch(metrics, -1)
		for family := range s.PodCIDRs {
			if len(lines) <= family || lines[family][1] != fmt.Sprint(count) {
				return fmt.Errorf("its metrics are %q", lines)
			}
		}
		return nil
	})
}

func taints(s *scene) {
	n, client := s.node("node2"), s.pods("healthy", 3)[0]
	s.Apply(deployment("evictable", "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: "+
		"[{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [node2]}]}}]}}"))
	if node := s.pods("evictable", 1)[0].node; node != n.Name {
		s.t.Fatalf("the pod to evict runs on %s", node)
	}
	s.awaitLeases(n, 2) // with the pod "second"

	for i, effect := range []string{"PreferNoSchedule", "NoSchedule", "NoExecute"} {
		daemon := s.daemon(n.Name)
		s.Kubectl("taint", "node", n.Name, "dedicated=batch:"+effect)
		name := strings.ToLower(effect)
		s.Apply(pod(name, name, n.Name, tester, "tolerations: [{key: dedicated, operator: Exists}]"))
		tolerating := s.pods(name, 1)[0]
		s.pass(trips(client, tolerating.addrs, report.Port, tolerating, true)...)
		s.pass(trips(tolerating, client.addrs, report.Port, client, true)...)
		if effect != "NoExecute" {
			s.awaitLeases(n, 3+i)
		} else {
			s.awaitLeases(n, 3) // only the tolerating pods
		}
		if now := s.daemon(n.Name); now.UID != daemon.UID || !isReady(now) {
			s.t.Errorf("under %s, Podway's pod %s was replaced or is not ready", effect, daemon.Name)
		}
	}

	replacement := s.pods("evictable", 1)[0]
	if replacement.node == n.Name {
		s.t.Errorf("%s was not evicted", replacement.name)
	}
	s.pass(trips(s.machines[1], replacement.addrs, report.Port, replacement, false)...)

	// A new daemon is placed on the node too, with all three taints there.
	old := s.daemon(n.Name)
	s.Kubectl("delete", "pod", "--namespace=kube-system", old.Name)
	s.await("a new daemon is ready", func() error {
		if now := s.daemon(n.Name); now.UID == old.UID || !isReady(now) {
			return fmt.Errorf("%s is %s", now.Name, now.Status.Phase)
		}
		return nil
	})
	lab.Must(s.t, "reading the taints",
		holds(s.Kubectl("get", "node", n.Name, "--output=jsonpath={.spec.taints}"), "NoExecute"))
}
