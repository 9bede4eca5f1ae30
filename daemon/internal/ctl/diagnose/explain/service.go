package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
)

// routes returns where a node's proxy sends a Service's connections. The node may be "", for none.
func (w *world) routes(ctx context.Context, o *corev1.Service, node string) ([]services.Route, error) {
	s := servicewatch.Service(o)
	if s == nil {
		return nil, fmt.Errorf("the Service %s/%s has no cluster IP; name one of its pods", o.Namespace, o.Name)
	}
	var list discoveryv1.EndpointSliceList
	request := w.api.Discovery.Get().Namespace(o.Namespace).Resource("endpointslices")
	if err := fetch(ctx, request.Param("labelSelector", discoveryv1.LabelServiceName+"="+o.Name), &list); err != nil {
		return nil, fmt.Errorf("listing the endpoints of %s: %w", s, err)
	}
	for i := range list.Items {
		if slice, _ := servicewatch.Slice(&list.Items[i]); slice != nil {
			s.Slices = append(s.Slices, slice)
		}
	}
	var object corev1.Node
	if node != "" {
		if err := fetch(ctx, w.api.Core.Get().Resource("nodes").Name(node), &object); err != nil {
			return nil, err
		}
	}
	return s.Routes(servicewatch.Node(&object)), nil
}

func declaredPorts(pod *corev1.Pod, protocol corev1.Protocol) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, p := range container.Ports {
			if p.Protocol == protocol {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

// undeclaredPort says so if a targetPort is none of the ports that the pod declares. A pod need not declare any.
func (w *world) undeclaredPort(backend party, protocol corev1.Protocol, port uint16) []string {
	var declared []string
	for _, pod := range w.podsOn[backend.node] {
		if backend.kind == Pod && pod.Namespace+"/"+pod.Name == backend.name {
			for _, p := range declaredPorts(&pod, protocol) {
				declared = append(declared, fmt.Sprint(p.ContainerPort))
			}
		}
	}
	if len(declared) == 0 || slices.Contains(declared, fmt.Sprint(port)) {
		return nil
	}
	return []string{fmt.Sprintf("the targetPort is %d, and pod %s declares only %s %s", port, backend.name, protocol,
		strings.Join(declared, ", "))}
}

func (w *world) whyNoEndpoint(ctx context.Context, s *corev1.Service, port corev1.ServicePort) string {
	if len(s.Spec.Selector) == 0 {
		return fmt.Sprintf("it has no selector, and no EndpointSlice has a ready one for the port named %q", port.Name)
	}
	var pods corev1.PodList
	selector := labels.FormatLabels(s.Spec.Selector)
	err := fetch(ctx, w.api.Core.Get().Namespace(s.Namespace).Resource("pods").Param("labelSelector", selector), &pods)
	hasTargetPort := func(pod corev1.Pod) bool {
		return port.TargetPort.Type == intstr.Int || slices.ContainsFunc(declaredPorts(&pod, port.Protocol),
			func(p corev1.ContainerPort) bool { return p.Name == port.TargetPort.StrVal })
	}
	switch {
	case err != nil:
		return "its pods cannot be listed: " + err.Error()
	case len(pods.Items) == 0:
		return "its selector " + selector + " matches no pod"
	case !slices.ContainsFunc(pods.Items, hasTargetPort):
		return fmt.Sprintf("its targetPort is %q, and none of its pods has a %s port of that name",
			port.TargetPort.StrVal, port.Protocol)
	}
	return "see why its pods, such as " + pods.Items[0].Name + ", are not ready"
}
