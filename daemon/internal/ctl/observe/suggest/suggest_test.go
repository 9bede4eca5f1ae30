package suggest

import (
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/report/status"
)

func TestReplicasAndPortsAreMerged(t *testing.T) {
	pod := func(namespace, app, hash string) status.DropEnd {
		return status.DropEnd{
			Pod:    status.Ref{Namespace: namespace, Name: app + "-" + hash},
			Labels: map[string]string{"app": app, "pod-template-hash": hash},
		}
	}
	drop := func(from status.DropEnd, port uint16) status.Drop {
		return status.Drop{
			Direction: "ingress", From: from, To: pod("shop", "db", from.Pod.Name), Protocol: "TCP", Port: port,
			IsolatedBy: []status.Ref{{Namespace: "shop", Name: "deny"}},
		}
	}
	forbidden := drop(pod("shop", "web", "1"), 22)
	forbidden.DeniedBy = "a cluster policy"
	policies, notes := Policies([]status.Drop{
		drop(pod("shop", "web", "1"), 5432), drop(pod("shop", "web", "2"), 5432), drop(pod("ops", "backup", "1"), 5432),
		drop(status.DropEnd{Address: netip.MustParseAddr("192.0.2.7")}, 9187),
		forbidden, drop(status.DropEnd{Unknown: true}, 1), drop(pod("shop", "ping", "1"), 0),
		drop(status.DropEnd{Pod: status.Ref{Namespace: "shop", Name: "bare"}}, 2),
	}, nil)
	var want networkingv1.NetworkPolicySpec
	err := yaml.UnmarshalStrict([]byte(`
podSelector: {matchLabels: {app: db}}
policyTypes: [Ingress]
ingress:
- ports: [{protocol: TCP, port: 5432}]
  from:
  - {podSelector: {matchLabels: {app: backup}}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ops}}}
  - {podSelector: {matchLabels: {app: web}}}
- {ports: [{protocol: TCP, port: 9187}], from: [{ipBlock: {cidr: 192.0.2.7/32}}]}`), &want)
	if err != nil || len(policies) != 1 || len(notes) != 5 {
		t.Fatalf("got %d policies and the notes %q, want 1 and 5 notes; error %v", len(policies), notes, err)
	}
	if diff := cmp.Diff(want, policies[0].Spec); diff != "" || len(policies[0].Annotations) > 0 {
		t.Errorf("annotations %v, spec (-want +got):\n%s", policies[0].Annotations, diff)
	}
}

func refused(from status.DropEnd, labels map[string]string) status.Drop {
	return status.Drop{
		Direction: "ingress", From: from, Protocol: "TCP", Port: 80, IsolatedBy: []status.Ref{{Name: "deny"}},
		To: status.DropEnd{Pod: status.Ref{Namespace: "shop", Name: "web"}, Labels: labels},
	}
}

func TestASuggestionOutlivesAReleaseAndARun(t *testing.T) {
	lasting := map[string]string{
		"app.kubernetes.io/name": "web", "app.kubernetes.io/instance": "shop", "release": "shop", "run": "web",
		"app.kubernetes.io/managed-by": "Helm", "server": "a", "squid": "b", "stage": "c",
	}
	labels := maps.Clone(lasting)
	for _, key := range []string{
		"app.kubernetes.io/version", "helm.sh/chart", "chart", "version", "job-name", "batch.kubernetes.io/job-name",
		"controller-uid", "batch.kubernetes.io/job-completion-index", "pod-template-hash", "pod-template-generation",
		"statefulset.kubernetes.io/pod-name", "topology.kubernetes.io/zone", "service.istio.io/canonical-revision",
		"serving.knative.dev/revisionUID", "git-commit", "skaffold.dev/run-id",
	} {
		labels[key] = "1"
	}
	client := status.DropEnd{Pod: status.Ref{Namespace: "shop", Name: "client"}, Labels: labels}
	policies, _ := Policies([]status.Drop{refused(client, labels)}, nil)
	for _, got := range []map[string]string{
		policies[0].Spec.PodSelector.MatchLabels, policies[0].Spec.Ingress[0].From[0].PodSelector.MatchLabels,
	} {
		if diff := cmp.Diff(lasting, got); diff != "" {
			t.Errorf("the selector (-want +got):\n%s", diff)
		}
	}

	client.Labels = map[string]string{"job-name": "backup-1", "app.kubernetes.io/managed-by": "Helm"}
	if policies, notes := Policies([]status.Drop{refused(client, labels)}, nil); len(policies) != 0 || len(notes) != 1 {
		t.Errorf("a pod with no lasting label of its own gives %v and the notes %q", policies, notes)
	}
}

func TestALoadBalancersTrafficIsAdmittedFromEveryNode(t *testing.T) {
	nodes := []netip.Addr{
		netip.MustParseAddr("192.168.1.11"), netip.MustParseAddr("fd00::11"), netip.MustParseAddr("192.168.1.12"),
	}
	policies, notes := Policies(
		[]status.Drop{refused(status.DropEnd{Address: nodes[2]}, map[string]string{"app": "web"})}, nodes)
	var blocks []string
	for _, peer := range policies[0].Spec.Ingress[0].From {
		blocks = append(blocks, peer.IPBlock.CIDR)
	}
	if diff := cmp.Diff([]string{"192.168.1.11/32", "192.168.1.12/32"}, blocks); diff != "" {
		t.Errorf("the blocks (-want +got):\n%s", diff)
	}
	if len(notes) != 1 || !strings.Contains(notes[0], "externalTrafficPolicy Local") {
		t.Errorf("the notes are %q", notes)
	}
}
