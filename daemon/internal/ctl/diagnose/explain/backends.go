package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/services"
)

// frontend is the way by which a connection enters a Service.
type frontend struct {
	kind services.Kind
	// dialled has no address if the person named the Service.
	dialled party
}

func (f frontend) hasAddress(r services.Route) bool {
	switch {
	case r.Kind != f.kind:
		return false
	case r.Kind == services.AtNodePort:
		return f.dialled.kind == Node && f.address(r).IsValid()
	}
	return len(f.dialled.addrs) == 0 || slices.Contains(f.dialled.addrs, r.Addr)
}

func (f frontend) address(r services.Route) netip.Addr {
	if r.Kind == services.AtNodePort {
		return cluster.OfFamily(f.dialled.addrs, r.Addr.Is6())
	}
	return r.Addr
}

// fromElsewhere reports whether the connection is translated by a node that the client is not on.
// The connection of a pod never is, and that of a node only at another node's NodePort.
func (f frontend) fromElsewhere(from party) bool {
	return from.node == "" && f.kind != services.AtClusterIP ||
		from.kind == Node && f.kind == services.AtNodePort && from.node != f.dialled.node
}

// backends returns the endpoints that the proxy chooses among.
func (w *world) backends(
	ctx context.Context, q Question, from party, s *corev1.Service, at frontend,
) (targets []target, err error) {
	name := s.Namespace + "/" + s.Name
	proxyNode, relayed := from.node, at.fromElsewhere(from)
	if relayed {
		proxyNode = at.dialled.node // which is empty for an address that any node may answer for
	}
	routes, err := w.routes(ctx, s, proxyNode)
	if err != nil {
		return nil, err
	}
	routes = slices.DeleteFunc(routes, func(r services.Route) bool { return !at.hasAddress(r) || !q.asksFor(r) })
	if len(routes) == 0 {
		return nil, fmt.Errorf("the Service %s has no %s port %s", name, q.Protocol,
			cmp.Or(q.PortName, fmt.Sprint(q.Port)))
	}

	for _, r := range routes {
		endpoints := r.Endpoints
		if relayed && r.SplitsClients() && proxyNode != "" {
			endpoints = r.Outside
		}
		for _, endpoint := range endpoints {
			t, err := w.backend(ctx, q, from, r, at, endpoint)
			if err != nil {
				return nil, err
			}
			if !relayed {
				targets = append(targets, t)
				continue
			}
			for _, relay := range w.relays(ctx, r, proxyNode, &t) {
				t.relay, t.masqueraded = relay, !r.Local
				targets = append(targets, t)
			}
		}
	}

	backed := slices.ContainsFunc(routes, func(r services.Route) bool { return r.Backed })
	switch {
	case len(targets) > 0:
		return targets, nil
	case backed && relayed:
		return nil, fmt.Errorf("the Service %s has externalTrafficPolicy Local and no ready endpoint on %s, which "+
			"drops the connection", name, cmp.Or(proxyNode, "any node"))
	case backed:
		return nil, fmt.Errorf("the Service %s has internalTrafficPolicy Local and no ready endpoint on the source's "+
			"node, so the connection fails", name)
	}
	return nil, fmt.Errorf("the Service %s has no ready endpoint, so the connection is refused: %s", name,
		w.whyNoEndpoint(ctx, s, s.Spec.Ports[routes[0].Index]))
}

func (w *world) backend(
	ctx context.Context, q Question, from party, r services.Route, at frontend, endpoint netip.AddrPort,
) (target, error) {
	backend, err := w.holder(ctx, endpoint.Addr())
	if err != nil {
		return target{}, err
	}
	dialled := netip.AddrPortFrom(at.address(r), r.Port)
	t := target{
		party: backend, port: endpoint.Port(),
		via:           &Via{Kind: r.Kind.String(), Name: r.Service.String(), Address: dialled},
		uncertainties: w.undeclaredPort(backend, q.Protocol, endpoint.Port()),
	}
	t.uncertainties = append(t.uncertainties, w.translatedAgain(ctx, q, t)...)
	if r.Service.OtherProxy {
		t.via.otherProxy = true
		t.uncertainties = append(t.uncertainties, "a label hands the Service to another proxy, which explain cannot "+
			"see; neither Podway's proxy nor kube-proxy serves it")
	}
	client := cluster.OfFamily(from.addrs, r.Addr.Is6())
	if len(r.Allowed) > 0 && !slices.ContainsFunc(r.Allowed, func(p netip.Prefix) bool { return p.Contains(client) }) {
		t.failures = append(t.failures, fmt.Sprintf("the Service's loadBalancerSourceRanges do not hold %s", client))
	}
	return t, nil
}

// relays returns the nodes by which a client from elsewhere may reach a backend. If any node may answer
// for the address, two cases differ for policy: the backend's own node, and any other.
func (w *world) relays(ctx context.Context, r services.Route, dialledNode string, t *target) (nodes []string) {
	if dialledNode != "" {
		return []string{dialledNode}
	}
	if t.node != "" {
		nodes = append(nodes, t.node)
		if failure := w.daemons.unannounced(ctx, t.node, r.Addr); failure != "" {
			t.failures = append(t.failures, failure)
		}
	}
	other := slices.IndexFunc(w.nodes, func(n *cluster.Node) bool { return n.Name != t.node })
	if !r.Local && other >= 0 {
		nodes = append(nodes, w.nodes[other].Name)
		w.daemons.note("The client may enter by any node. The backend's policy sees the client's address if that is "+
			"the backend's own node, and else that node's address. Here %s stands for all other nodes.",
			w.nodes[other].Name)
	}
	return nodes
}
