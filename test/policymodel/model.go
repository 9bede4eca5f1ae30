// Package policymodel is for tests. It makes random policies and judges
// flows by the API's wording, slowly, sharing no code with the daemon.
package policymodel

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"
)

// World is the objects in an API server.
type World struct {
	Namespaces      []*corev1.Namespace
	Pods            []*corev1.Pod
	Policies        []*networkingv1.NetworkPolicy
	ClusterPolicies []*v1alpha2.ClusterNetworkPolicy
	Services        []Service
	// Nodes has the addresses of each node, by its name.
	Nodes map[string][]netip.Addr
}

// Flow is a new connection. A node is given by its InternalIP, whatever path it takes.
type Flow struct {
	Src, Dst netip.Addr
	Protocol corev1.Protocol
	Port     int32
}

// Allows reports whether the policies let a flow pass. It knows nothing of the
// exceptions for a pod's own node and for the pod itself.
func (w World) Allows(f Flow) bool { return w.AllowsEgress(f) && w.AllowsIngress(f) }

func (w World) namespacedIngress(f Flow) (isolated, allowed bool) {
	for _, np := range w.selecting(w.podAt(f.Dst)) {
		if len(np.Spec.PolicyTypes) > 0 && !slices.Contains(np.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		isolated = true
		for _, rule := range np.Spec.Ingress {
			if w.hasPeer(np.Namespace, rule.From, f.Src) && w.hasPort(rule.Ports, f) {
				return true, true
			}
		}
	}
	return isolated, false
}

func (w World) namespacedEgress(f Flow) (isolated, allowed bool) {
	for _, np := range w.selecting(w.podAt(f.Src)) {
		if len(np.Spec.PolicyTypes) == 0 && len(np.Spec.Egress) == 0 {
			continue
		}
		if len(np.Spec.PolicyTypes) > 0 && !slices.Contains(np.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			continue
		}
		isolated = true
		for _, rule := range np.Spec.Egress {
			if w.hasPeer(np.Namespace, rule.To, f.Dst) && w.hasPort(rule.Ports, f) {
				return true, true
			}
		}
	}
	return isolated, false
}

func (w World) podAt(addr netip.Addr) *corev1.Pod {
	for _, pod := range w.Pods {
		if slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: addr.String()}) {
			return pod
		}
	}
	return nil
}

func (w World) selecting(pod *corev1.Pod) (policies []*networkingv1.NetworkPolicy) {
	for _, np := range w.Policies {
		if pod != nil && np.Namespace == pod.Namespace && matches(&np.Spec.PodSelector, pod.Labels) {
			policies = append(policies, np)
		}
	}
	return policies
}

func (w World) hasPeer(namespace string, peers []networkingv1.NetworkPolicyPeer, addr netip.Addr) bool {
	pod := w.podAt(addr)
	within := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(addr) }
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		if peer.IPBlock != nil {
			return within(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, within)
		}
		if pod == nil || peer.PodSelector != nil && !matches(peer.PodSelector, pod.Labels) {
			return false
		}
		if peer.NamespaceSelector == nil {
			return pod.Namespace == namespace
		}
		return slices.ContainsFunc(w.Namespaces, func(ns *corev1.Namespace) bool {
			return ns.Name == pod.Namespace && matches(peer.NamespaceSelector, ns.Labels)
		})
	})
}

func (w World) hasPort(ports []networkingv1.NetworkPolicyPort, f Flow) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		protocol := corev1.ProtocolTCP
		if p.Protocol != nil {
			protocol = *p.Protocol
		}
		switch {
		case protocol != f.Protocol:
			return false
		case p.Port == nil:
			return true
		case p.Port.Type == intstr.String:
			return w.hasNamedPort(p.Port.StrVal, f)
		case p.EndPort != nil:
			return p.Port.IntVal <= f.Port && f.Port <= *p.EndPort
		}
		return p.Port.IntVal == f.Port
	})
}

func (w World) hasNamedPort(name string, f Flow) bool {
	pod := w.podAt(f.Dst)
	return pod != nil && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.Contains(c.Ports, corev1.ContainerPort{Name: name, Protocol: f.Protocol, ContainerPort: f.Port})
	})
}

func matches(s *metav1.LabelSelector, set map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		panic(err)
	}
	return selector.Matches(labels.Set(set))
}
