package servicewatch

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
)

const (
	otherProxyLabel = "service.kubernetes.io/service-proxy-name"
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
)

// Service cuts a Service down, and gives it no slices. It returns nil for one that has no ClusterIP.
func Service(o *corev1.Service) *services.Service {
	spec := &o.Spec
	s := &services.Service{
		Ref: services.Ref{Namespace: o.Namespace, Name: o.Name}, UID: string(o.UID),
		Created: o.CreationTimestamp.Unix(), Type: services.Type(spec.Type),
		ClusterIPs: addrs(spec.ClusterIPs), ExternalIPs: addrs(spec.ExternalIPs),
		ExternalLocal: spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		InternalLocal: ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
	}
	if spec.Type == corev1.ServiceTypeExternalName || len(s.ClusterIPs) == 0 {
		return nil
	}
	// kube-proxy leaves a Service with either label alone.
	s.OtherProxy = metav1.HasLabel(o.ObjectMeta, otherProxyLabel) ||
		metav1.HasLabel(o.ObjectMeta, corev1.IsHeadlessService)
	for _, p := range spec.Ports {
		s.Ports = append(s.Ports, services.Port{
			Name: p.Name, Protocol: protocol(p.Protocol), Port: uint16(p.Port), NodePort: uint16(p.NodePort),
		})
	}
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
			seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
		}
		s.Affinity = time.Duration(seconds) * time.Second
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		addLoadBalancer(s, o)
	}
	return s
}

func addLoadBalancer(s *services.Service, o *corev1.Service) {
	s.Class = ptr.Deref(o.Spec.LoadBalancerClass, "")
	if s.ExternalLocal {
		s.HealthCheckPort = uint16(o.Spec.HealthCheckNodePort)
	}
	for _, ingress := range o.Status.LoadBalancer.Ingress {
		if a := addr(ingress.IP); a.IsValid() {
			proxied := ptr.Deref(ingress.IPMode, "") == corev1.LoadBalancerIPModeProxy
			s.Ingress = append(s.Ingress, services.Ingress{Addr: a, Proxied: proxied})
		}
	}
	for _, text := range o.Spec.LoadBalancerSourceRanges {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text)); err == nil {
			s.SourceRanges = append(s.SourceRanges, netip.MustParsePrefix(network.String()))
		}
	}
}

// Slice cuts an EndpointSlice down, and names its Service. It returns nil for one that is of no use to a proxy.
func Slice(o *discoveryv1.EndpointSlice) (*services.Slice, services.Ref) {
	owner := services.Ref{Namespace: o.Namespace, Name: o.Labels[discoveryv1.LabelServiceName]}
	if owner.Name == "" || o.AddressType == discoveryv1.AddressTypeFQDN {
		return nil, owner
	}
	s := &services.Slice{Name: o.Name, Endpoints: make([]services.Endpoint, 0, len(o.Endpoints))}
	for _, p := range o.Ports {
		// The API server does not check the number.
		if p.Port != nil && *p.Port > 0 && *p.Port <= math.MaxUint16 {
			s.Ports = append(s.Ports, services.Port{
				Name: ptr.Deref(p.Name, ""), Protocol: protocol(ptr.Deref(p.Protocol, "")), Port: uint16(*p.Port),
			})
		}
	}
	for _, e := range o.Endpoints {
		// Only the first address has a meaning.
		if all := addrs(e.Addresses); len(all) > 0 {
			s.Endpoints = append(s.Endpoints, services.Endpoint{
				Addr: all[0], Node: unique.Make(ptr.Deref(e.NodeName, "")).Value(), Hints: hints(e.Hints),
				Ready: ptr.Deref(e.Conditions.Ready, true), Serving: ptr.Deref(e.Conditions.Serving, true),
				Terminating: ptr.Deref(e.Conditions.Terminating, false),
			})
		}
	}
	return s, owner
}

func hints(o *discoveryv1.EndpointHints) *services.Hints {
	if o == nil {
		return nil
	}
	h := &services.Hints{}
	for _, zone := range o.ForZones {
		h.Zones = append(h.Zones, zone.Name)
	}
	for _, node := range o.ForNodes {
		h.Nodes = append(h.Nodes, node.Name)
	}
	return h
}

// Node cuts a Node down.
func Node(o *corev1.Node) services.Node {
	tainted := slices.ContainsFunc(o.Spec.Taints, func(t corev1.Taint) bool { return t.Key == autoscalerTaint })
	routed := kube.ConvertNode(o)
	return services.Node{
		Addrs: routed.InternalIPs, Ranges: routed.Ranges,
		Name: o.Name, Zone: o.Labels[corev1.LabelTopologyZone], Leaving: tainted || o.DeletionTimestamp != nil,
	}
}

func protocol(p corev1.Protocol) services.Protocol {
	switch p {
	case corev1.ProtocolUDP:
		return services.UDP
	case corev1.ProtocolSCTP:
		return services.SCTP
	}
	return services.TCP
}

// addr reads an address as the API server does, which allows leading zeros.
func addr(text string) netip.Addr {
	a, _ := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return a.Unmap()
}

func addrs(texts []string) (all []netip.Addr) {
	for _, text := range texts {
		if a := addr(text); a.IsValid() {
			all = append(all, a)
		}
	}
	return all
}
