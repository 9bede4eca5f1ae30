package suggest

import (
	"net/netip"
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
	})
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
	if err != nil || len(policies) != 1 || len(notes) != 4 {
		t.Fatalf("got %d policies and the notes %q, want 1 and 4 notes; error %v", len(policies), notes, err)
	}
	if diff := cmp.Diff(want, policies[0].Spec); diff != "" || len(policies[0].Annotations) > 0 {
		t.Errorf("annotations %v, spec (-want +got):\n%s", policies[0].Annotations, diff)
	}
}
