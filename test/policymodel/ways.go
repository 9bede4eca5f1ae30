package policymodel

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Service is a Service with one endpoint, which has an address of each family.
type Service struct {
	Object   *corev1.Service
	Endpoint []netip.Addr
}

// Backend returns the flow that policy must judge when a client dials an address and a port: that to the
// endpoint of a Service or the pod of a hostPort, or else the flow itself.
func (w World) Backend(dialled Flow) Flow {
	for _, s := range w.Services {
		for _, port := range s.Object.Spec.Ports {
			byAddress := port.Port == dialled.Port && slices.Contains(serviceAddrs(s.Object), dialled.Dst.String())
			byNodePort := port.NodePort == dialled.Port && w.nodeAt(dialled.Dst) != ""
			if port.Protocol == dialled.Protocol && (byAddress || byNodePort) {
				return redirect(dialled, s.Endpoint, port.TargetPort.IntVal)
			}
		}
	}
	for _, pod := range w.Pods {
		for _, container := range pod.Spec.Containers {
			for _, port := range container.Ports {
				onItsNode := pod.Spec.NodeName == w.nodeAt(dialled.Dst)
				if onItsNode && port.Protocol == dialled.Protocol && port.HostPort == dialled.Port {
					return redirect(dialled, podAddrs(pod), port.ContainerPort)
				}
			}
		}
	}
	return dialled
}

func redirect(f Flow, to []netip.Addr, port int32) Flow {
	f.Dst = to[slices.IndexFunc(to, func(a netip.Addr) bool { return a.Is4() == f.Dst.Is4() })]
	f.Port = port
	return f
}

func (w World) nodeAt(addr netip.Addr) string {
	for name, addrs := range w.Nodes {
		if slices.Contains(addrs, addr) {
			return name
		}
	}
	return ""
}

func serviceAddrs(s *corev1.Service) []string {
	addrs := slices.Concat(s.Spec.ClusterIPs, s.Spec.ExternalIPs)
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addrs = append(addrs, ingress.IP)
	}
	return addrs
}

func podAddrs(pod *corev1.Pod) (addrs []netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		addrs = append(addrs, netip.MustParseAddr(ip.IP))
	}
	return addrs
}
