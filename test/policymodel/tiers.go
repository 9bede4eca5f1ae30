package policymodel

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"
)

// AllowsIngress is the destination's half of Allows.
func (w World) AllowsIngress(f Flow) bool { return w.allows(f, false) }

// AllowsEgress is the source's half of Allows.
func (w World) AllowsEgress(f Flow) bool { return w.allows(f, true) }

func (w World) allows(f Flow, egress bool) bool {
	if action := w.tierAction(v1alpha2.AdminTier, f, egress); action != "Pass" {
		return action == "Accept"
	}
	isolated, allowed := w.namespacedIngress(f)
	if egress {
		isolated, allowed = w.namespacedEgress(f)
	}
	if isolated {
		return allowed
	}
	return w.tierAction(v1alpha2.BaselineTier, f, egress) != "Deny"
}

// tierAction needs the priorities to differ.
func (w World) tierAction(tier v1alpha2.Tier, f Flow, egress bool) v1alpha2.ClusterNetworkPolicyRuleAction {
	subject := f.Dst
	if egress {
		subject = f.Src
	}
	byPriority := func(a, b *v1alpha2.ClusterNetworkPolicy) int { return int(a.Spec.Priority - b.Spec.Priority) }
	for _, p := range slices.SortedFunc(slices.Values(w.ClusterPolicies), byPriority) {
		if p.Spec.Tier != tier || !w.selects(p.Spec.Subject.Namespaces, p.Spec.Subject.Pods, subject) {
			continue
		}
		for _, rule := range p.Spec.Ingress {
			for _, peer := range rule.From {
				if !egress && w.selects(peer.Namespaces, peer.Pods, f.Src) && w.hasProtocol(rule.Protocols, f) {
					return rule.Action
				}
			}
		}
		for _, rule := range p.Spec.Egress {
			for _, peer := range rule.To {
				if egress && w.isEgressPeer(peer, f.Dst) && w.hasProtocol(rule.Protocols, f) {
					return rule.Action
				}
			}
		}
	}
	return "Pass"
}

func (w World) selects(namespaces *metav1.LabelSelector, pods *v1alpha2.NamespacedPod, addr netip.Addr) bool {
	pod := w.podAt(addr)
	if pods != nil {
		namespaces = &pods.NamespaceSelector
	}
	if pod == nil || namespaces == nil || pods != nil && !matches(&pods.PodSelector, pod.Labels) {
		return false
	}
	return slices.ContainsFunc(w.Namespaces, func(ns *corev1.Namespace) bool {
		return ns.Name == pod.Namespace && matches(namespaces, ns.Labels)
	})
}

func (w World) isEgressPeer(peer v1alpha2.ClusterNetworkPolicyEgressPeer, addr netip.Addr) bool {
	for _, cidr := range peer.Networks {
		if netip.MustParsePrefix(string(cidr)).Contains(addr) {
			return true
		}
	}
	return w.selects(peer.Namespaces, peer.Pods, addr)
}

func (w World) hasProtocol(protocols []v1alpha2.ClusterNetworkPolicyProtocol, f Flow) bool {
	is := func(protocol corev1.Protocol, port *v1alpha2.Port) bool {
		return f.Protocol == protocol &&
			(port.Number == f.Port || port.Range != nil && port.Range.Start <= f.Port && f.Port <= port.Range.End)
	}
	return len(protocols) == 0 || slices.ContainsFunc(protocols, func(p v1alpha2.ClusterNetworkPolicyProtocol) bool {
		switch {
		case p.TCP != nil:
			return is(corev1.ProtocolTCP, p.TCP.DestinationPort)
		case p.UDP != nil:
			return is(corev1.ProtocolUDP, p.UDP.DestinationPort)
		case p.SCTP != nil:
			return is(corev1.ProtocolSCTP, p.SCTP.DestinationPort)
		}
		return w.hasNamedPort(p.DestinationNamedPort, f)
	})
}
