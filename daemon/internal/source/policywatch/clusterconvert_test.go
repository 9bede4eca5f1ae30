package policywatch

import (
	"reflect"
	"testing"

	"sigs.k8s.io/network-policy-api/apis/v1alpha2"

	"github.com/podway/podway/daemon/internal/model/policy"
)

func TestUnreadableClusterRulesFailClosed(t *testing.T) {
	t.Parallel()
	denyAll := policy.Rule{Action: policy.Deny, AnyPeer: true, AnyPort: true}
	for _, rest := range []string{
		`to: []`,
		`to: [{namespaces: {}}, {serviceAccounts: {}}]`,
		`to: [{networks: [bad]}]`,
		`to: [{domainNames: [.]}]`,
		`to: [{nodes: {matchExpressions: [{key: a, operator: Like}]}}]`,
		`to: [{pods: {podSelector: {matchExpressions: [{key: a, operator: In}]}}}]`,
		`to: [{namespaces: {}}], protocols: [{icmp: {}}]`,
		`to: [{namespaces: {}}], protocols: [{tcp: {flags: [syn]}}]`,
		`to: [{namespaces: {}}], protocols: [{udp: {destinationPort: {number: 65616}}}]`,
	} {
		for action, want := range map[string]policy.Rule{
			"Accept": {}, "Deny": denyAll, "Pass": denyAll, "Log": denyAll,
		} {
			p := ClusterPolicy(parse[v1alpha2.ClusterNetworkPolicy](t,
				`spec: {tier: Admin, subject: {namespaces: {}}, egress: [{action: `+action+`, `+rest+`}]}`))
			if got := p.Rules[policy.Egress][0]; !reflect.DeepEqual(got, want) || len(p.Faults) != 1 {
				t.Errorf("%s %s: got %+v with the faults %q, want %+v and one fault", action, rest, got, p.Faults, want)
			}
		}
	}
}

func TestUnreadableSubjectOrTierOnlyDenies(t *testing.T) {
	t.Parallel()
	for _, head := range []string{
		`tier: Admin, subject: {serviceAccounts: {}}`, `tier: New, subject: {namespaces: {}}`,
	} {
		p := ClusterPolicy(parse[v1alpha2.ClusterNetworkPolicy](t, `spec: {`+head+`, ingress: [
			{action: Accept, from: [{namespaces: {}}]}, {action: Pass, from: [{namespaces: {}}]}]}`))
		want := []policy.Rule{
			{}, {Action: policy.Deny, Peers: []policy.Peer{{Namespaces: policy.KnownNamespaces}}, AnyPort: true},
		}
		if got := p.Rules[policy.Ingress]; !reflect.DeepEqual(got, want) || p.Tier != policy.Admin ||
			len(p.Faults) != 1 {
			t.Errorf("%s: got %+v", head, p)
		}
	}
}
