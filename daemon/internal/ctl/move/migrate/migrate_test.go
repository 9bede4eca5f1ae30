package migrate

import (
	"fmt"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/status"
)

func TestWitnessesAreTwoReadyNodesOfEachNetworkAfterTheTestedOne(t *testing.T) {
	var nodes []node
	for i, state := range strings.Fields("podway old old down podway old podway podway bare") {
		n := node{Node: &cluster.Node{Name: fmt.Sprint(i), Announced: state == "podway"}, ready: state != "down"}
		if state != "bare" {
			n.Foreign = &cluster.Foreign{}
		}
		nodes = append(nodes, n)
	}
	var got []string
	for _, n := range witnesses(nodes, 2) {
		got = append(got, n.Name)
	}
	if want := []string{"4", "5", "6", "1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANodeHasMovedOnlyOnceItWasTested(t *testing.T) {
	announced := &cluster.Node{Announced: true}
	for n, want := range map[node]bool{
		{Node: announced, stage: onPodway}:                 true,
		{Node: announced}:                                  true,
		{Node: announced, stage: onPodway, untested: true}: false,
		{Node: announced, stage: returning}:                false,
		{Node: &cluster.Node{}, stage: onPodway}:           false,
	} {
		if n.moved() != want {
			t.Errorf("%+v has moved: %t", n, !want)
		}
	}
}

func TestASurveyBecomesObstaclesAndNotes(t *testing.T) {
	lost := status.Connection{
		Protocol: 132, From: netip.MustParseAddr("10.0.0.1"), To: netip.MustParseAddrPort("10.0.0.2:9"),
	}
	var p Plan
	p.judgeNode(node{Node: &cluster.Node{Name: "a"}}, status.Survey{PodMTU: 1450, UplinkMTU: 1500})
	if len(p.Obstacles)+len(p.Notes) > 0 {
		t.Errorf("a plain node gave %q and %q", p.Obstacles, p.Notes)
	}
	p.judgeNode(node{Node: &cluster.Node{Name: "b"}},
		status.Survey{PodMTU: 1500, UplinkMTU: 1500, Lost: []status.Connection{lost}})
	if !strings.Contains(fmt.Sprint(p.Obstacles), "SCTP from 10.0.0.1 to 10.0.0.2:9") ||
		!strings.Contains(fmt.Sprint(p.Notes), "MTU of 1500") {
		t.Errorf("it gave %q and %q", p.Obstacles, p.Notes)
	}
}

func TestTheRunningNetworkIsToldFromThoseThatLeftAnnotations(t *testing.T) {
	const flannel, calico = "flannel.alpha.coreos.com/kube-subnet-manager", "projectcalico.org/IPv4Address"
	for _, c := range []struct{ keys, daemonSet, installedFor, want string }{
		{flannel, "", "", "flannel"},
		{flannel + " " + calico, "rke2-canal", "", "canal"},
		{flannel + " " + calico, "calico-node", "", "calico"},
		{flannel, "", "canal", "canal"},
		{flannel, "canal", "flannel", "canal"},
	} {
		var o corev1.Node
		o.Annotations = map[string]string{}
		for key := range strings.FieldsSeq(c.keys) {
			o.Annotations[key] = map[string]string{flannel: "true", calico: "192.0.2.1/24"}[key]
		}
		var set appsv1.DaemonSet
		set.Name, set.Spec.Template.Spec.HostNetwork = c.daemonSet, true
		got, err := detect([]corev1.Node{o}, []appsv1.DaemonSet{set}, c.installedFor)
		if err != nil || got.Name != c.want {
			t.Errorf("%+v gave %v, %v", c, got, err)
		}
	}
}

func TestADaemonSetIsConfinedOnce(t *testing.T) {
	terms, changed := confinedTerms(nil, true)
	if got := fmt.Sprint(terms); !changed || len(terms) != 2 || !strings.Contains(got, "/network DoesNotExist") ||
		!strings.Contains(got, "/overlap Exists") {
		t.Errorf("got %s", got)
	}
	affinity := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
	}}
	if _, again := confinedTerms(affinity, true); again {
		t.Error("it changed a second time")
	}
}
