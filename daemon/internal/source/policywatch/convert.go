package policywatch

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// Policy converts a NetworkPolicy. A peer or port that it cannot read, as a
// later API might send, matches nothing.
func Policy(np *networkingv1.NetworkPolicy) *policy.Policy {
	p := &policy.Policy{
		Ref:  policy.Ref{Namespace: np.Namespace, Name: np.Name},
		Pods: selector(&np.Spec.PodSelector), DryRun: isDryRun(np), Misspelt: misspeltDryRun(np),
	}
	types := np.Spec.PolicyTypes
	p.Isolates[policy.Ingress] = len(types) == 0 || slices.Contains(types, networkingv1.PolicyTypeIngress)
	p.Isolates[policy.Egress] = len(types) == 0 && len(np.Spec.Egress) > 0 ||
		slices.Contains(types, networkingv1.PolicyTypeEgress)
	for _, r := range np.Spec.Ingress {
		p.Rules[policy.Ingress] = append(p.Rules[policy.Ingress], rule(np.Namespace, r.From, r.Ports))
	}
	for _, r := range np.Spec.Egress {
		p.Rules[policy.Egress] = append(p.Rules[policy.Egress], rule(np.Namespace, r.To, r.Ports))
	}
	return p
}

func rule(
	namespace string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort,
) policy.Rule {
	r := policy.Rule{AnyPeer: len(peers) == 0, AnyPort: len(ports) == 0}
	for _, peer := range peers {
		switch {
		case peer.IPBlock != nil:
			if b, ok := block(peer.IPBlock); ok {
				r.Blocks = append(r.Blocks, b)
			}
		case peer.NamespaceSelector != nil:
			r.Peers = append(r.Peers, policy.Peer{
				Namespaces: selector(peer.NamespaceSelector), Pods: selector(peer.PodSelector),
			})
		case peer.PodSelector != nil:
			r.Peers = append(r.Peers, policy.Peer{Namespace: namespace, Pods: selector(peer.PodSelector)})
		}
	}
	for _, port := range ports {
		var name corev1.Protocol
		if port.Protocol != nil {
			name = *port.Protocol
		}
		proto, ok := protocols[name]
		switch {
		case !ok:
		case port.Port == nil:
			r.Ports = append(r.Ports, policy.PortRange{Protocol: proto, Last: 65535})
		case port.Port.Type == intstr.String:
			r.NamedPorts = append(r.NamedPorts, policy.PortName{Protocol: proto, Name: port.Port.StrVal})
		default:
			first, last := port.Port.IntVal, port.Port.IntVal
			if port.EndPort != nil {
				last = *port.EndPort
			}
			if 0 < first && first <= last && last <= 65535 {
				r.Ports = append(r.Ports, policy.PortRange{Protocol: proto, First: uint16(first), Last: uint16(last)})
			}
		}
	}
	return r
}

var protocols = map[corev1.Protocol]policy.Protocol{
	"":                  policy.TCP,
	corev1.ProtocolTCP:  policy.TCP,
	corev1.ProtocolUDP:  policy.UDP,
	corev1.ProtocolSCTP: policy.SCTP,
}

func selector(s *metav1.LabelSelector) (sel policy.Selector) {
	if s == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		sel = append(sel, policy.Requirement{Key: key, Operator: policy.In, Values: []string{s.MatchLabels[key]}})
	}
	for _, e := range s.MatchExpressions {
		sel = append(sel, policy.Requirement{Key: e.Key, Operator: policy.Operator(e.Operator), Values: e.Values})
	}
	return sel
}

func block(b *networkingv1.IPBlock) (policy.Block, bool) {
	var prefixes []netip.Prefix
	for _, text := range append([]string{b.CIDR}, b.Except...) {
		p, ok := prefix(text)
		if !ok {
			return policy.Block{}, false
		}
		prefixes = append(prefixes, p)
	}
	return policy.Block{CIDR: prefixes[0], Except: prefixes[1:]}, true
}

// prefix reads a CIDR as the API server does, which lets leading zeros, host
// bits and IPv4-mapped addresses through.
func prefix(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, false
	}
	addr, _ := netip.AddrFromSlice(network.IP)
	addr = addr.Unmap()
	ones, bits := network.Mask.Size()
	p := netip.PrefixFrom(addr, ones-(bits-addr.BitLen()))
	return p, p.IsValid()
}

// Pod converts a Pod. It returns nil for one on the host network, which
// policy does not tell from its node.
func Pod(pod *corev1.Pod) *policy.Pod {
	if pod.Spec.HostNetwork {
		return nil
	}
	p := &policy.Pod{
		Ref:         policy.Ref{Namespace: pod.Namespace, Name: pod.Name},
		UID:         string(pod.UID),
		Node:        pod.Spec.NodeName,
		Labels:      pod.Labels,
		Created:     pod.CreationTimestamp.Unix(),
		Terminating: pod.DeletionTimestamp != nil,
	}
	// The kubelet runs a static pod under the UID that its mirror has here.
	if uid := pod.Annotations[corev1.MirrorPodAnnotationKey]; uid != "" {
		p.UID = uid
	}
	// A finished pod keeps showing addresses that it has given back.
	if phase := pod.Status.Phase; phase != corev1.PodSucceeded && phase != corev1.PodFailed {
		for _, ip := range pod.Status.PodIPs {
			if addr, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(ip.IP)); ok {
				p.Addrs = append(p.Addrs, addr.Unmap())
			}
		}
	}
	for i := range pod.Spec.Containers {
		p.Ports = appendNamed(p.Ports, pod.Spec.Containers[i].Ports)
		p.HostPorts = appendHostPorts(p.HostPorts, pod.Spec.Containers[i].Ports)
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.RestartPolicy != nil &&
			*c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			p.Ports = appendNamed(p.Ports, c.Ports) // a sidecar
			p.HostPorts = appendHostPorts(p.HostPorts, c.Ports)
		}
	}
	return p
}

func appendNamed(named []policy.NamedPort, ports []corev1.ContainerPort) []policy.NamedPort {
	for _, port := range ports {
		if proto, ok := protocols[port.Protocol]; ok && port.Name != "" {
			named = append(named, policy.NamedPort{
				PortName: policy.PortName{Protocol: proto, Name: port.Name}, Port: uint16(port.ContainerPort),
			})
		}
	}
	return named
}
