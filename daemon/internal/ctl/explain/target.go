package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
)

// target is where a connection ends, after any Service has chosen.
type target struct {
	party
	port    uint16
	service *Via
}

func (w *world) targets(ctx context.Context, q Question, from party) ([]target, error) {
	if q.To.Kind == Service && w.api.Client != nil {
		var service corev1.Service
		namespace := cmp.Or(q.To.Namespace, w.namespace)
		if err := fetch(ctx, w.api.Core.Get().Namespace(namespace).Resource("services").Name(q.To.Name),
			&service); err != nil {
			return nil, fmt.Errorf("in namespace %s: %w", namespace, err)
		}
		return w.backends(ctx, q, from, &service)
	}
	parties, err := w.resolve(ctx, q.To)
	if err != nil {
		return nil, err
	}
	var all []target
	for _, to := range parties {
		some, err := w.targetsAt(ctx, q, from, to)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

func (w *world) targetsAt(ctx context.Context, q Question, from, to party) ([]target, error) {
	if to.kind != Pod && w.api.Client != nil {
		if service, err := w.serviceAt(ctx, q, to); err != nil {
			return nil, err
		} else if service != nil {
			return w.backends(ctx, q, from, service)
		}
	}
	if q.PortName == "" {
		return []target{{party: to, port: q.Port}}, nil
	}
	if to.pod != nil {
		for _, p := range to.pod.Ports {
			if p.PortName == (policy.PortName{Protocol: protocols[q.Protocol], Name: q.PortName}) {
				return []target{{party: to, port: p.Port}}, nil
			}
		}
	}
	return nil, fmt.Errorf("the destination has no %s port named %q; give its number", q.Protocol, q.PortName)
}

// serviceAt finds the Service that has a cluster IP. It fails for the other
// ports that are passed on, where the answer depends on kube-proxy's settings.
func (w *world) serviceAt(ctx context.Context, q Question, to party) (*corev1.Service, error) {
	var services corev1.ServiceList
	if err := fetch(ctx, w.api.Core.Get().Resource("services"), &services); err != nil {
		return nil, err
	}
	const passedOn = "port %d there is the %s of %s/%s, and explain does not follow it; ask about " +
		"%s/%[3]s/%[4]s:%[6]d instead"
	for i, s := range services.Items {
		if slices.Contains(s.Spec.ClusterIPs, q.To.Addr.String()) {
			return &services.Items[i], nil
		}
		external := slices.Contains(s.Spec.ExternalIPs, q.To.Addr.String()) ||
			slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool {
				return in.IP == q.To.Addr.String()
			})
		for _, p := range s.Spec.Ports {
			if p.Protocol == q.Protocol && q.Port != 0 &&
				(to.kind == Node && p.NodePort == int32(q.Port) || external && p.Port == int32(q.Port)) {
				return nil, fmt.Errorf(passedOn, q.Port, "external port", s.Namespace, s.Name, "svc", p.Port)
			}
		}
	}
	if to.kind != Node {
		return nil, nil
	}
	pods, err := w.pods(ctx, to.node)
	for _, pod := range pods {
		for _, container := range pod.Spec.Containers {
			for _, p := range container.Ports {
				if !pod.Spec.HostNetwork && p.Protocol == q.Protocol && q.Port != 0 && p.HostPort == int32(q.Port) {
					return nil, fmt.Errorf(passedOn, q.Port, "hostPort", pod.Namespace, pod.Name, "pod",
						p.ContainerPort)
				}
			}
		}
	}
	return nil, err
}

// backends returns the ready endpoints, any of which kube-proxy may choose.
func (w *world) backends(ctx context.Context, q Question, from party, s *corev1.Service) (targets []target, err error) {
	name := s.Namespace + "/" + s.Name
	var clusterIPs []netip.Addr
	for _, text := range s.Spec.ClusterIPs {
		if addr, err := netip.ParseAddr(text); err == nil && (q.To.Kind != Address || addr == q.To.Addr) {
			clusterIPs = append(clusterIPs, addr)
		}
	}
	i := slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Protocol == q.Protocol && (p.Port == int32(q.Port) || q.PortName != "" && p.Name == q.PortName)
	})
	if len(clusterIPs) == 0 {
		return nil, fmt.Errorf("the Service %s has no cluster IP; name one of its pods", name)
	} else if i < 0 {
		return nil, fmt.Errorf("the Service %s has no %s port %s", name, q.Protocol,
			cmp.Or(q.PortName, fmt.Sprint(q.Port)))
	}
	port, local := s.Spec.Ports[i], s.Spec.InternalTrafficPolicy != nil &&
		*s.Spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal
	endpoints, err := w.endpointSlices(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("listing the endpoints of %s: %w", name, err)
	}
	for _, slice := range endpoints {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return p.Port != nil && p.Name != nil && *p.Name == port.Name
		})
		for _, e := range slice.Endpoints {
			addr, err := netip.ParseAddr(e.Addresses[0])
			clusterIP := cluster.OfFamily(clusterIPs, addr.Is6())
			if i < 0 || err != nil || !clusterIP.IsValid() || e.Conditions.Ready != nil && !*e.Conditions.Ready {
				continue
			}
			backend, err := w.holder(ctx, addr)
			if err != nil {
				return nil, err
			}
			if !local || backend.node == from.node {
				targets = append(targets, target{
					backend, uint16(*slice.Ports[i].Port), &Via{name, netip.AddrPortFrom(clusterIP, uint16(port.Port))},
				})
			}
		}
	}
	if len(targets) == 0 && local {
		return nil, fmt.Errorf("the Service %s has internalTrafficPolicy Local and no ready endpoint on the source's "+
			"node, so the connection fails", name)
	} else if len(targets) == 0 {
		return nil, fmt.Errorf("the Service %s has no ready endpoint, so the connection is refused; see its selector "+
			"and its pods' readiness", name)
	}
	return targets, nil
}

func (w *world) endpointSlices(ctx context.Context, s *corev1.Service) ([]discoveryv1.EndpointSlice, error) {
	list, err := fetchJSON[discoveryv1.EndpointSliceList](ctx,
		w.api.Core.Get().AbsPath("/apis", discoveryv1.SchemeGroupVersion.String()).Namespace(s.Namespace).
			Resource("endpointslices").Param("labelSelector", discoveryv1.LabelServiceName+"="+s.Name))
	return list.Items, err
}
