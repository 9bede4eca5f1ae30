package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/report/status"
)

// failures returns what the daemons know to stop a flow, apart from policy.
func (d *daemons) failures(ctx context.Context, f *Flow) []string {
	failures := []string{d.unserved(ctx, f), cutPath(f)}
	ownNode := f.From.Kind == Node && f.From.Node == f.To.Node && f.Relay == ""
	itself := f.From.Address == f.To.Address && f.Service == nil
	if !ownNode && !itself {
		failures = append(failures, d.isolation(ctx, f.From), d.isolation(ctx, f.To))
	}
	return slices.Compact(slices.DeleteFunc(failures, func(failure string) bool { return failure == "" }))
}

func cutPath(f *Flow) string {
	from := cmp.Or(f.Relay, f.From.Node)
	switch f.Health {
	case status.PeerCut:
		return fmt.Sprintf(`the path from %s to %s is cut: that node is up, and probes along the path get no answer; `+
			`"podwayctl check" names the cause`, from, f.To.Node)
	case status.PeerDown:
		return fmt.Sprintf("%s is down: it answers no probe of %s", f.To.Node, from)
	}
	return ""
}

func (d *daemons) isolation(ctx context.Context, end End) string {
	if end.Kind != Pod {
		return ""
	}
	for _, pod := range d.of(ctx, end.Node).status.Isolated {
		if slices.Contains(pod.Addresses, end.Address) {
			return fmt.Sprintf(`the pod %s is isolated, whatever the policies say; "podwayctl isolate --undo %[1]s" `+
				"ends that", pod.Pod)
		}
	}
	return ""
}

// unserved says why the node that has to translate the flow does not.
func (d *daemons) unserved(ctx context.Context, f *Flow) string {
	node, via := cmp.Or(f.Relay, f.From.Node), f.Service
	if via == nil || via.Kind == hostPort || via.otherProxy || node == "" {
		return ""
	}
	n := d.of(ctx, node)
	if !n.entered {
		return ""
	}
	hasProxy, err := session.HasProxy.Call(ctx, n.session, via.Address.Addr())
	if err == nil && !hasProxy {
		return fmt.Sprintf("nothing serves the Service %s on %s: neither kube-proxy nor Podway's proxy has rules "+
			"there. Run kube-proxy, or set the chart's value serviceProxy.enabled", via.Name, node)
	}
	if !n.askedServices {
		n.services, _ = session.Services.Call(ctx, n.session, session.None{}) // it fails without Podway's proxy
		n.askedServices = true
	}
	if n.services == nil {
		return ""
	}
	i := slices.IndexFunc(n.services, func(s status.Service) bool { return s.String() == via.Name })
	if i < 0 {
		return fmt.Sprintf(`the proxy on %s does not know the Service %s; see "podwayctl status" there`, node, via.Name)
	}
	if why := whyNotServed(n.services[i], via, string(f.Protocol)); why != "" {
		return fmt.Sprintf("the proxy on %s does not serve %s of the Service %s: %s", node, via.Address, via.Name, why)
	}
	return ""
}

func whyNotServed(s status.Service, via *Via, protocol string) string {
	for _, f := range s.Frontends {
		isNodePort := f.Kind == services.AtNodePort.String() && f.Address.Addr().Is4() == via.Address.Addr().Is4()
		sameAddress := isNodePort || f.Address.Addr() == via.Address.Addr()
		if f.Kind != via.Kind || f.Protocol != protocol || f.Address.Port() != via.Address.Port() || !sameAddress {
			continue
		}
		if f.LostTo != "" {
			return "it leads to the Service " + f.LostTo
		}
		return f.Refused
	}
	return cmp.Or(s.LeftOut, "it has no such address")
}

// unannounced says so if a node knows that no node answers for a LoadBalancer address on its link.
func (d *daemons) unannounced(ctx context.Context, node string, addr netip.Addr) string {
	state := d.of(ctx, node).status
	for _, a := range state.LoadBalancer {
		if a.Address == addr && a.Link != "" && a.Holder == "" && len(state.BGP) == 0 {
			return fmt.Sprintf("no node answers for %s; the Service's Events say why", addr)
		}
	}
	return ""
}
