package policymodel

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"
)

// WorldLabel is on the namespaces of random worlds, whose cluster policies select no others.
const WorldLabel = "random-world"

// clusterPolicies have priorities that differ, and are not in the order of their names.
func (g generator) clusterPolicies(count int) (policies []*v1alpha2.ClusterNetworkPolicy) {
	for i, priority := range g.Perm(count) {
		subject := g.podsPeer()
		namespaces := subject.Namespaces
		if namespaces == nil {
			namespaces = &subject.Pods.NamespaceSelector
		}
		namespaces.MatchExpressions = append(namespaces.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: WorldLabel, Operator: metav1.LabelSelectorOpExists})
		policies = append(policies, &v1alpha2.ClusterNetworkPolicy{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha2.GroupVersion.String(), Kind: "ClusterNetworkPolicy"},
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("random-", i)},
			Spec: v1alpha2.ClusterNetworkPolicySpec{
				Tier: pick(g, []v1alpha2.Tier{v1alpha2.AdminTier, v1alpha2.BaselineTier}), Priority: int32(priority),
				Subject: v1alpha2.ClusterNetworkPolicySubject(subject),
				Ingress: some(g, 3, g.clusterIngress), Egress: some(g, 3, g.clusterEgress),
			},
		})
	}
	return policies
}

func (g generator) action() v1alpha2.ClusterNetworkPolicyRuleAction {
	return pick(g, []v1alpha2.ClusterNetworkPolicyRuleAction{"Accept", "Deny", "Pass"})
}

func (g generator) podsPeer() v1alpha2.ClusterNetworkPolicyIngressPeer {
	if g.IntN(2) == 0 {
		return v1alpha2.ClusterNetworkPolicyIngressPeer{Namespaces: g.selector()}
	}
	return v1alpha2.ClusterNetworkPolicyIngressPeer{
		Pods: &v1alpha2.NamespacedPod{NamespaceSelector: *g.selector(), PodSelector: *g.selector()},
	}
}

func (g generator) clusterIngress() v1alpha2.ClusterNetworkPolicyIngressRule {
	return v1alpha2.ClusterNetworkPolicyIngressRule{
		Action: g.action(), From: append(some(g, 1, g.podsPeer), g.podsPeer()), Protocols: g.protocols(true),
	}
}

func (g generator) clusterEgress() v1alpha2.ClusterNetworkPolicyEgressRule {
	pods := g.podsPeer()
	rule := v1alpha2.ClusterNetworkPolicyEgressRule{
		Action: g.action(), To: []v1alpha2.ClusterNetworkPolicyEgressPeer{
			{Namespaces: pods.Namespaces, Pods: pods.Pods},
		},
	}
	networks := g.IntN(2) == 0
	if networks {
		rule.To = append(rule.To[g.IntN(2):],
			v1alpha2.ClusterNetworkPolicyEgressPeer{Networks: []v1alpha2.CIDR{v1alpha2.CIDR(g.prefix().String())}})
	}
	rule.Protocols = g.protocols(!networks)
	return rule
}

func (g generator) protocols(named bool) []v1alpha2.ClusterNetworkPolicyProtocol {
	return some(g, 4, func() (p v1alpha2.ClusterNetworkPolicyProtocol) {
		port := &v1alpha2.Port{Number: pick(g, Ports)}
		if g.IntN(2) == 0 {
			port = &v1alpha2.Port{Range: &v1alpha2.PortRange{Start: port.Number - 1, End: port.Number}}
		}
		switch kind := g.IntN(4); {
		case kind == 0 && named:
			p.DestinationNamedPort = pick(g, portNames)
		case kind == 1:
			p.UDP = &v1alpha2.ClusterNetworkPolicyProtocolUDP{DestinationPort: port}
		case kind == 2:
			p.SCTP = &v1alpha2.ClusterNetworkPolicyProtocolSCTP{DestinationPort: port}
		default:
			p.TCP = &v1alpha2.ClusterNetworkPolicyProtocolTCP{DestinationPort: port}
		}
		return p
	})
}
