package servicewatch

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// HostPorts follows the hostPorts of all pods.
type HostPorts struct {
	*kube.Mirror[[]services.HostPort]
}

// WatchHostPorts follows them until ctx ends. It calls changed, which must not block, when there is something new.
func WatchHostPorts(ctx context.Context, client *kube.Client, changed func()) *HostPorts {
	return &HostPorts{kube.NewMirror(ctx, client.Pods, hostPorts, changed)}
}

// All returns them, and the Revision that they are from.
func (h *HostPorts) All() (all services.HostPorts, revision uint64) {
	all = services.HostPorts{}
	revision, _ = h.Each(func(pod kube.Key, ports *[]services.HostPort) {
		for _, port := range *ports {
			all[port] = services.Ref(pod)
		}
	})
	return all, revision
}

// hostPorts returns nil for a pod that has none. The API server makes each declared port of a pod on the host's
// network a hostPort.
func hostPorts(pod *corev1.Pod) *[]services.HostPort {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if ended || pod.Spec.NodeName == "" {
		return nil
	}
	var ports []services.HostPort
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort == 0 {
				continue
			}
			at := services.Frontend{
				Addr: addr(port.HostIP), Protocol: protocol(port.Protocol), Port: uint16(port.HostPort),
			}
			if at.Addr.IsUnspecified() {
				at.Addr = netip.Addr{}
			}
			ports = append(ports, services.HostPort{Node: pod.Spec.NodeName, Frontend: at})
		}
	}
	if len(ports) == 0 {
		return nil
	}
	return &ports
}
