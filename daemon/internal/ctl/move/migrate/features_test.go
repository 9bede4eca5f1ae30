package migrate

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/foreign"
)

func planWithFlags(args ...string) *Plan {
	set := &appsv1.DaemonSet{}
	set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "podwayd", Args: args}}
	return &Plan{network: &foreign.Driver{Title: "Calico"}, sets: daemonSets{podway: set}}
}

func TestThePlanNamesAPoolWhoseMasqueradeWouldChange(t *testing.T) {
	pools := []foreign.Pool{
		{Name: "private", Range: netip.MustParsePrefix("10.244.0.0/16"), Masquerades: true},
		{Name: "public", Range: netip.MustParsePrefix("2001:db8::/48")},
		{Name: "office", Range: netip.MustParsePrefix("172.16.0.0/16"), Disabled: true},
	}
	for flags, want := range map[string][]string{
		"":                                   {"public", "office"},
		"--no-masquerade-cidr=2001:db8::/32": {"public", "office"},
		"--masquerade=false":                 {"private"},
		"--no-masquerade-cidr=::/0 --no-masquerade-cidr=172.16.0.0/12": nil,
	} {
		p := planWithFlags(strings.Fields(flags)...)
		p.judgeMasquerade(pools)
		var named []string
		for _, pool := range pools {
			texts := p.Obstacles
			if pool.Disabled {
				texts = p.Notes
			}
			if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, pool.Name) }) {
				named = append(named, pool.Name)
			}
		}
		if !slices.Equal(named, want) {
			t.Errorf("with %q the plan names %q, want %q", flags, named, want)
		}
	}
}

func TestThePlanNamesTheFeaturesThatOtherNodesLack(t *testing.T) {
	p := planWithFlags("--encryption=off")
	p.judgeFeatures()
	if len(p.Obstacles)+len(p.Notes) > 0 {
		t.Errorf("with no feature on, the plan has %q and %q", p.Obstacles, p.Notes)
	}
	p = planWithFlags("--encryption=wireguard", "--egress-cidr=192.0.2.0/24", "--load-balancer-cidr=192.0.2.9/32")
	p.judgeFeatures()
	if len(p.Obstacles) != 1 || len(p.Notes) != 2 {
		t.Errorf("the plan has the obstacles %q and the notes %q", p.Obstacles, p.Notes)
	}
}
