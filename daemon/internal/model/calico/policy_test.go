package calico

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/foreign"
)

func translateOne(t *testing.T, text string) foreign.Translation {
	var p Policy
	data, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "\t", " ")))
	if err := errors.Join(err, json.Unmarshal(data, &p)); err != nil {
		t.Fatal(err)
	}
	return Translate([]Policy{p})[0]
}

func TestAPolicyThatOnlyAllowsBecomesANetworkPolicy(t *testing.T) {
	got := translateOne(t, `{metadata: {name: default.web, namespace: shop},
		spec: {selector: "app == 'web' && !has(old)",
		ingress: [{action: Allow, protocol: TCP, source: {selector: "tier not in {'a', 'b'}"},
		destination: {ports: [80, "90:99"]}},
		{action: Allow, source: {notNets: [10.0.0.0/8]}},
		{action: Allow, source: {selector: "a == 'b' || c == 'd'"}}]}}`)
	var policy networkingv1.NetworkPolicy
	if err := yaml.UnmarshalStrict(got.Objects[0], &policy); err != nil || len(policy.Spec.Ingress) != 1 {
		t.Fatalf("%v in %s", err, got.Objects)
	}
	rule := policy.Spec.Ingress[0]
	summary := fmt.Sprint(policy.Name, policy.Spec.PolicyTypes, policy.Spec.PodSelector.MatchExpressions,
		rule.From[0].NamespaceSelector.MatchExpressions, rule.From[0].PodSelector.MatchExpressions,
		rule.Ports[0].Port, rule.Ports[1].Port, *rule.Ports[1].EndPort)
	want := "calico-web[Ingress] [{app In [web]} {old DoesNotExist []}] [{kubernetes.io/metadata.name In [shop]}] " +
		"[{tier NotIn [a b]}] 80 90 99"
	if summary != want {
		t.Errorf("got  %s\nwant %s", summary, want)
	}
	if len(got.Unmatched) != 2 || !strings.Contains(got.Unmatched[0], "rule 2: in its source, notNets") ||
		!strings.Contains(got.Unmatched[1], "rule 3: the selector") {
		t.Errorf("it names %q", got.Unmatched)
	}
}

func TestAGlobalPolicyAlsoDeniesWhatItDoesNotAllow(t *testing.T) {
	got := translateOne(t, `{metadata: {name: out}, spec: {order: 5, namespaceSelector: "projectcalico.org/name == 'x'",
		egress: [{action: Deny, destination: {nets: [192.0.2.0/24]}},
		{action: Allow, protocol: 17, destination: {ports: [53]}}]}}`)
	var summary []string
	for _, object := range got.Objects {
		var policy v1alpha2.ClusterNetworkPolicy
		if err := yaml.UnmarshalStrict(object, &policy); err != nil {
			t.Fatalf("%v in %s", err, object)
		}
		for _, rule := range policy.Spec.Egress {
			summary = append(summary,
				fmt.Sprint(policy.Spec.Tier, " ", rule.Action, rule.To[0].Networks, len(rule.Protocols),
					policy.Spec.Subject.Pods.NamespaceSelector.MatchExpressions[0].Values))
		}
	}
	want := []string{
		"Admin Deny[192.0.2.0/24] 0 [x]", "Admin Accept[0.0.0.0/0 ::/0] 1 [x]", "Baseline Deny[0.0.0.0/0 ::/0] 0 [x]",
	}
	if !slices.Equal(summary, want) || len(got.Unmatched) > 0 {
		t.Errorf("got %q, and no equal for %q", summary, got.Unmatched)
	}
}
