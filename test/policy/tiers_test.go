package policy

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const (
	clusterPolicies = "/apis/policy.networking.k8s.io/v1alpha2/clusternetworkpolicies"
	definitions     = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// installDefinition serves all of upstream's versions but the withheld ones.
func installDefinition(s *scene, withheld ...string) {
	data, err := os.ReadFile(testkit.Path("policy-definition"))
	lab.Must(s, "reading the definition", err)
	definition := string(data)
	for _, version := range withheld {
		before, after, found := strings.Cut(definition, "name: "+version)
		if !found {
			s.Fatalf("the definition has no version %s", version)
		}
		definition = before + "name: " + version + strings.Replace(after, "served: true", "served: false", 1)
	}
	s.API.Create(definitions, definition)
	lab.Eventually(s, "the definition is served", func() error {
		_, err := s.API.Request(http.MethodGet, clusterPolicies, "", "")
		return err
	})
}

// clusterPolicy creates or changes a ClusterNetworkPolicy for the scene's pods, until the test ends.
func (s *scene) clusterPolicy(name, tier string, priority int, rules string, args ...any) {
	name = s.namespace + "-" + name
	s.API.Apply(fmt.Sprintf(`{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy,
		metadata: {name: %s}, spec: {tier: %s, priority: %d,
		subject: {namespaces: {matchLabels: {kubernetes.io/metadata.name: %s}}}, %s}}`,
		name, tier, priority, s.namespace, fmt.Sprintf(rules, args...)))
	s.Cleanup(func() { _, _ = s.API.Request(http.MethodDelete, clusterPolicies+"/"+name, "", "") })
}

// It leaves the definition installed, for the tests that follow.
func definitionIsNoticedWhenItComesAndGoes(s *scene) {
	client, server := s.run(s.Nodes[0], "client"), s.run(s.Nodes[0], "server")
	newTap(s, server.Host)
	probes := newTap(s, client.Host).udp(server.Addrs...)
	installDefinition(s, "v1beta1")
	s.clusterPolicy("deny", "Baseline", 1, "ingress: [{action: Deny, from: [{namespaces: {}}]}]")
	s.waitEnforcing(true)
	converge(s, "the policy holds", nil, probes)
	s.API.Delete(definitions + "/clusternetworkpolicies.policy.networking.k8s.io")
	s.waitEnforcing(false)
	converge(s, "the policy has gone", probes, nil)
	lab.Eventually(s, "the definition has gone", func() error {
		if len(testkit.Get[struct{ Items []struct{} }](s.API, definitions).Items) > 0 {
			return errors.New("it is still listed")
		}
		return nil
	})
	installDefinition(s)
	for _, n := range s.Nodes { // sooner than they would ask again
		restart(s.Cluster, n, syscall.SIGTERM)
	}
}

func adminDenyHoldsForPodsThatTheAPIDoesNotShow(s *scene) {
	n, far := s.Nodes[0], s.Nodes[2]
	s.policy("open", "podSelector: {}, ingress: [{}]")
	s.clusterPolicy("deny", "Admin", 1,
		"ingress: [{name: no-bad, action: Deny, from: [{pods: {podSelector: {matchLabels: {app: bad}}}}]}]")
	server := s.run(n, "server")
	newTap(s, server.Host)
	fromBad := newTap(s, s.run(far, "bad").Host).udp(server.Addrs...)
	fromNode := newTap(s, far.Host).udp(server.Addrs...)
	converge(s, "the Deny outranks the NetworkPolicy", fromNode, fromBad)
	rule := "Admin ClusterNetworkPolicy " + s.namespace + `-deny spec.ingress[0] "no-bad"`
	s.waitDrop(n, fromBad, "ingress bad>server:9 dry-run=false []"+rule)
	out, _ := n.Try(testkit.Bin("podwayctl"), "explain", "--kubeconfig", s.API.Kubeconfig(testkit.AdminToken),
		"--data-dir", n.DataDir, "-n", s.namespace, "bad", "server:9/udp")
	if !strings.Contains(out, "denied by "+rule) {
		s.Errorf("explain does not name the rule:\n%s", out)
	}

	good := s.schedule(far, "good")
	lab.Must(s, "adding a pod", good.Add())
	fromGood := newTap(s, good.Host).udp(server.Addrs...)
	_, leaked := try(fromNode, fromGood)
	lab.Must(s, "before the API shows the sender's address", leaked)
	s.publish(s.namespace, good.Name, good.Addrs)
	converge(s, "the sender passes once it is known", fromGood, fromBad)

	// No namespace but the Deny's subject has to have a policy.
	if err := n.NewPod("default/" + s.namespace).Add(); err == nil {
		s.Error("a pod that the API lacks has started")
	}
}

func clusterDenyHoldsFromTheFirstPacket(s *scene) {
	n := s.Nodes[0]
	s.clusterPolicy("deny", "Baseline", 1, `egress: [{action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}]`)
	newTap(s, s.Outside)
	converge(s, "the policy has arrived", nil, newTap(s, s.run(n, "first").Host).udp(s.OutsideAddrs...))
	pod := s.schedule(n, "pod")
	stop := flood(s, newTap(s, pod.Host).udp(s.OutsideAddrs...)...)
	lab.Must(s, "adding a pod", pod.Add())
	stop()
}

func nodePeersFollowLabels(s *scene) {
	s.clusterPolicy("nodes", "Admin", 1, "egress: [{action: Deny, to: [{nodes: {matchLabels: {%s: closed}}}]}]",
		s.namespace)
	tp := newTap(s, s.run(s.Nodes[0], "pod").Host)
	var probes [][]probe
	for _, n := range s.Nodes {
		newTap(s, n.Host)
		probes = append(probes, tp.udp(n.Addrs...))
	}
	for i, n := range s.Nodes {
		s.API.Patch("/api/v1/nodes/"+n.Name, fmt.Sprintf(`{"metadata": {"labels": {%q: "closed"}}}`, s.namespace))
		converge(s, n.Name+" is closed too", slices.Concat(probes[i+1:]...), slices.Concat(probes[:i+1]...))
	}
}

func ruleThatIsNotUnderstoodFailsClosed(s *scene) {
	s.clusterPolicy("odd", "Admin", 1,
		"egress: [{action: Pass, to: [{namespaces: {matchExpressions: [{key: app, operator: Like}]}}]}]")
	newTap(s, s.Outside)
	converge(s, "the rule denies", nil, newTap(s, s.run(s.Nodes[0], "pod").Host).udp(s.OutsideAddrs...))
	s.API.WaitEvent(s.Nodes[0].Name, s.namespace+"-odd", "spec.egress[0] denies everything", "Like")
}
