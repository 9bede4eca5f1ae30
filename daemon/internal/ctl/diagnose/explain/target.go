package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
)

// hostPort is the Kind of a Via that is no Service's.
const hostPort = "hostPort"

// target is where a connection ends, after any Service has chosen.
type target struct {
	party
	port uint16
	via  *Via
	// relay is the node that translates the connection of a client from elsewhere. masqueraded says
	// that the destination then sees that node's address.
	relay       string
	masqueraded bool
	// lookup is set if the person gave a domain name.
	lookup *Lookup

	failures, uncertainties []string
}

func (w *world) targets(ctx context.Context, q Question, from party) ([]target, error) {
	if q.To.Kind == Service && w.api.Client != nil {
		service, err := w.service(ctx, cmp.Or(q.To.Namespace, w.namespace), q.To.Name)
		if err != nil {
			return nil, err
		}
		return w.backends(ctx, q, from, service, frontend{kind: services.AtClusterIP})
	}
	if q.To.Kind == Domain {
		return w.domainTargets(ctx, q, from)
	}
	parties, err := w.resolve(ctx, q.To)
	if q.To.mayBeDomain() && apierrors.IsNotFound(err) {
		return w.domainTargets(ctx, q, from)
	}
	if err != nil {
		return nil, err
	}
	return w.targetsAtEach(ctx, q, from, parties)
}

func (w *world) service(ctx context.Context, namespace, name string) (*corev1.Service, error) {
	var service corev1.Service
	if err := fetch(ctx, w.api.Core.Get().Namespace(namespace).Resource("services").Name(name), &service); err != nil {
		return nil, fmt.Errorf("in namespace %s: %w", namespace, err)
	}
	return &service, nil
}

func (w *world) allServices(ctx context.Context) ([]corev1.Service, error) {
	if w.services == nil {
		var list corev1.ServiceList
		if err := fetch(ctx, w.api.Core.Get().Resource("services"), &list); err != nil {
			return nil, err
		}
		w.services = list.Items
	}
	return w.services, nil
}

func (w *world) targetsAtEach(ctx context.Context, q Question, from party, parties []party) (all []target, err error) {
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
		service, at, err := w.serviceAt(ctx, q, to)
		if err != nil {
			return nil, err
		}
		if service != nil {
			return w.backends(ctx, q, from, service, at)
		}
		if behind, err := w.hostPortAt(ctx, q, from, to); err != nil || len(behind) > 0 {
			return behind, err
		}
	}
	if q.PortName == "" {
		return []target{{party: to, port: q.Port, uncertainties: w.floatingAddress(ctx, q, from, to)}}, nil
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

// serviceAt finds the Service that has a port of an address. Where several claim it, the proxy's order decides:
// a ClusterIP, a NodePort, a LoadBalancer address, an external address, and then the older Service.
func (w *world) serviceAt(ctx context.Context, q Question, to party) (found *corev1.Service, at frontend, err error) {
	all, err := w.allServices(ctx)
	for i := range all {
		s := servicewatch.Service(&all[i])
		if s == nil {
			continue
		}
		for _, r := range s.Routes(services.Node{}) {
			// A ClusterIP is its Service's on every port, so that a wrong port gets a clear answer.
			candidate := frontend{r.Kind, to}
			if !candidate.hasAddress(r) || r.Kind != services.AtClusterIP && !q.asksFor(r) {
				continue
			}
			if found == nil || r.Kind < at.kind || r.Kind == at.kind && s.Created < found.CreationTimestamp.Unix() {
				found, at = &all[i], candidate
			}
		}
	}
	return found, at, err
}

// asksFor reports whether the question names a route's port.
func (q Question) asksFor(r services.Route) bool {
	named := q.PortName != "" && r.Kind != services.AtNodePort && r.Service.Ports[r.Index].Name == q.PortName
	return r.Protocol == services.Protocol(protocols[q.Protocol]) && (named || r.Port == q.Port)
}

// hostPortAt returns the pod behind a port of a node, once for each address of the node that leads to it.
func (w *world) hostPortAt(ctx context.Context, q Question, from, to party) (targets []target, err error) {
	if to.kind != Node || q.Port == 0 {
		return nil, nil
	}
	pods, err := w.pods(ctx, to.node)
	for i := range pods {
		pod := policywatch.Pod(&pods[i])
		if pod == nil {
			continue
		}
		for _, p := range declaredPorts(&pods[i], q.Protocol) {
			for _, addr := range to.addrs {
				if p.HostPort != int32(q.Port) || !isOnAddress(p, addr) {
					continue
				}
				t := target{
					party: w.podParty(pod), port: uint16(p.ContainerPort),
					via: &Via{Kind: hostPort, Name: pod.String(), Address: netip.AddrPortFrom(addr, q.Port)},
				}
				t.addrs = slices.DeleteFunc(slices.Clone(pod.Addrs), func(a netip.Addr) bool {
					return a.Is4() != addr.Is4()
				})
				if from.kind != Pod && from.node != to.node {
					t.relay = to.node
				}
				if len(t.addrs) > 0 {
					targets = append(targets, t)
				}
			}
		}
	}
	return targets, err
}

func isOnAddress(port corev1.ContainerPort, addr netip.Addr) bool {
	hostIP, err := netip.ParseAddr(port.HostIP)
	return addr.IsValid() && (err != nil || hostIP == addr || hostIP.IsUnspecified() && hostIP.Is4() == addr.Is4())
}
