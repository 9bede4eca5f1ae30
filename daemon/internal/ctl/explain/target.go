package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// target is where a connection ends, after any Service has chosen.
type target struct {
	party
	port    uint16
	service *Via
	doubts  []string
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
		if service, err := w.serviceAt(ctx, q, from, to); err != nil {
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
// ports that are passed on, where the answer depends on the proxy's settings.
func (w *world) serviceAt(ctx context.Context, q Question, from, to party) (*corev1.Service, error) {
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
		for port, p := range s.Spec.Ports {
			if to.kind == Node && from.kind != Pod && from.node != to.node && p.Protocol == q.Protocol &&
				q.Port != 0 && p.NodePort == int32(q.Port) {
				if err := w.checkLocal(ctx, &s, port, to.node); err != nil {
					return nil, err
				}
			}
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
