package policywatch

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// otherProxyLabel marks a Service that neither kube-proxy nor Podway serves.
const otherProxyLabel = "service.kubernetes.io/service-proxy-name"

// nodePorts returns nil for a Service that has none.
func nodePorts(service *corev1.Service) *[]policy.NodePort {
	if _, otherProxy := service.Labels[otherProxyLabel]; otherProxy {
		return nil
	}
	internal := service.Spec.InternalTrafficPolicy
	var ports []policy.NodePort
	for _, port := range service.Spec.Ports {
		for _, text := range service.Spec.ClusterIPs {
			clusterIP, err := netip.ParseAddr(text)
			if err != nil || port.NodePort == 0 {
				continue
			}
			ports = append(ports, policy.NodePort{
				Protocol: protocols[port.Protocol], Port: uint16(port.NodePort),
				ClusterIP:     netip.AddrPortFrom(clusterIP, uint16(port.Port)),
				InternalLocal: internal != nil && *internal == corev1.ServiceInternalTrafficPolicyLocal,
			})
		}
	}
	if len(ports) == 0 {
		return nil
	}
	return &ports
}

func appendHostPorts(hostPorts []policy.HostPort, ports []corev1.ContainerPort) []policy.HostPort {
	for _, port := range ports {
		hostIP, err := netip.ParseAddr(port.HostIP)
		if port.HostPort == 0 || err != nil && port.HostIP != "" {
			continue
		}
		hostPorts = append(hostPorts, policy.HostPort{
			Protocol: protocols[port.Protocol], HostIP: hostIP.Unmap(),
			Port: uint16(port.HostPort), ContainerPort: uint16(port.ContainerPort),
		})
	}
	return hostPorts
}
