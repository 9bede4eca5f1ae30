package policymodel

import (
	"fmt"
	"math/rand/v2"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// What random worlds are made of. The choices are few, so that they often meet.
var (
	Namespaces = []string{"red", "green", "blue"}
	Protocols  = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}
	Ports      = []int32{80, 81, 82}

	keys      = []string{"app", "tier"}
	values    = []string{"a", "b", ""}
	portNames = []string{"http", "dns"}
)

// Slot is a pod before it has labels. Slot i is named "pod-i" and lies in
// namespace i, counted round Namespaces.
type Slot struct {
	Node  string
	Addrs []netip.Addr
}

// Random returns the world of a seed. Its ipBlocks lie around the pods'
// addresses and around others. An API server accepts all its objects.
func Random(seed uint64, slots []Slot, others []netip.Addr) World {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), addrs: append([]netip.Addr(nil), others...)}
	var w World
	for _, name := range Namespaces {
		labels := g.labels()
		labels[WorldLabel] = ""
		w.Namespaces = append(w.Namespaces, &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		})
	}
	for i, slot := range slots {
		w.Pods = append(w.Pods, g.pod(i, slot))
		g.addrs = append(g.addrs, slot.Addrs...)
	}
	for i := range 1 + g.IntN(8) {
		w.Policies = append(w.Policies, g.policy(i))
	}
	if seed%3 > 0 {
		w.ClusterPolicies = g.clusterPolicies(2 + g.IntN(6))
	}
	return w
}

type generator struct {
	*rand.Rand
	addrs []netip.Addr
}

func pick[T any](g generator, choices []T) T { return choices[g.IntN(len(choices))] }

// some returns up to most results of f.
func some[T any](g generator, most int, f func() T) (list []T) {
	for range g.IntN(most + 1) {
		list = append(list, f())
	}
	return list
}

func (g generator) labels() map[string]string {
	labels := map[string]string{}
	for _, key := range keys {
		if g.IntN(4) > 0 {
			labels[key] = pick(g, values)
		}
	}
	return labels
}

func (g generator) pod(i int, slot Slot) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespaces[i%len(Namespaces)], Name: fmt.Sprint("pod-", i), Labels: g.labels(),
		},
		Spec: corev1.PodSpec{NodeName: slot.Node},
	}
	for _, name := range portNames {
		port := corev1.ContainerPort{Name: name, Protocol: pick(g, Protocols), ContainerPort: pick(g, Ports)}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: name, Image: "none", Ports: []corev1.ContainerPort{port},
		})
	}
	for _, addr := range slot.Addrs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: addr.String()})
	}
	return pod
}

func (g generator) policy(i int) *networkingv1.NetworkPolicy {
	const in, out = networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, Namespaces), Name: fmt.Sprint("policy-", i)},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *g.selector(),
			PolicyTypes: pick(g, [][]networkingv1.PolicyType{nil, {in}, {out}, {in, out}}),
			Ingress: some(g, 3, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: some(g, 3, g.peer), Ports: some(g, 3, g.port)}
			}),
			Egress: some(g, 3, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: some(g, 3, g.peer), Ports: some(g, 3, g.port)}
			}),
		},
	}
}

func (g generator) selector() *metav1.LabelSelector {
	s := &metav1.LabelSelector{}
	if g.IntN(4) == 0 {
		s.MatchLabels = map[string]string{pick(g, keys): pick(g, values)}
	}
	for g.IntN(3) == 0 {
		r := metav1.LabelSelectorRequirement{Key: pick(g, keys), Operator: pick(g, []metav1.LabelSelectorOperator{
			metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists,
			metav1.LabelSelectorOpDoesNotExist,
		})}
		if r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpNotIn {
			r.Values = []string{pick(g, values), pick(g, values)}
		}
		s.MatchExpressions = append(s.MatchExpressions, r)
	}
	return s
}

func (g generator) peer() networkingv1.NetworkPolicyPeer {
	switch g.IntN(5) {
	case 0:
		return networkingv1.NetworkPolicyPeer{PodSelector: g.selector()}
	case 1:
		return networkingv1.NetworkPolicyPeer{NamespaceSelector: g.selector()}
	case 2:
		return networkingv1.NetworkPolicyPeer{NamespaceSelector: g.selector(), PodSelector: g.selector()}
	}
	cidr := g.prefix()
	block := &networkingv1.IPBlock{CIDR: cidr.String()}
	for _, except := range some(g, 8, g.prefix) {
		if except.Bits() > cidr.Bits() && cidr.Contains(except.Addr()) {
			block.Except = append(block.Except, except.String())
		}
	}
	return networkingv1.NetworkPolicyPeer{IPBlock: block}
}

func (g generator) prefix() netip.Prefix {
	addr := pick(g, g.addrs)
	return netip.PrefixFrom(addr, addr.BitLen()-pick(g, []int{0, 0, 1, 8, 16, addr.BitLen()})).Masked()
}

func (g generator) port() (port networkingv1.NetworkPolicyPort) {
	if g.IntN(4) > 0 {
		port.Protocol = new(pick(g, Protocols))
	}
	switch g.IntN(6) {
	case 0, 1:
		port.Port = new(intstr.FromInt32(pick(g, Ports)))
	case 2, 3:
		port.Port = new(intstr.FromString(pick(g, portNames)))
	case 4:
		port.Port = new(intstr.FromInt32(pick(g, Ports) - 1))
		port.EndPort = new(port.Port.IntVal + 1)
	}
	return port
}
