package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// sessionLife is how long WireGuard uses the keys of one handshake.
const sessionLife = 3 * time.Minute

// notEnforced is the kind of the problem enforce.NotEnforced, whose package builds only for Linux.
const notEnforced = "NetworkPolicyNotEnforced"

// uncertainties returns the reasons why packets may not do what the API's objects and the routes say.
func (d *daemons) uncertainties(ctx context.Context, f *Flow) (reasons []string) {
	if f.Path == status.Encrypted && time.Since(f.LastHandshake) > sessionLife {
		reasons = append(reasons, fmt.Sprintf("%s has no recent WireGuard handshake with %s; try \"podwayctl check\"",
			f.From.Node, f.To.Node))
	}
	// One who may enter no node at all still gets the policies' verdict, with a note.
	enters := func(end End) bool { return end.Node != "" && d.of(ctx, end.Node).entered }
	if !enters(f.From) && !enters(f.To) {
		d.note("No node was reached, so it is not known whether the pods have leases and the rules are up to date.")
		return reasons
	}
	for _, end := range []End{f.From, f.To} {
		if end.Kind != Pod {
			continue
		}
		n := d.of(ctx, end.Node)
		reasons = append(reasons, n.missingLease(ctx, end))
		if d.policiesApply {
			reasons = append(reasons, n.staleRules(end.Node))
		}
	}
	reasons = slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })
	return slices.Compact(reasons)
}

func (n *daemon) missingLease(ctx context.Context, pod End) string {
	if !n.entered {
		return ""
	}
	if n.leases == nil {
		leases, err := session.Leases.Call(ctx, n.session, session.None{})
		if err != nil {
			return fmt.Sprintf("the leases on %s cannot be read: %v", pod.Node, err)
		}
		n.leases = leases
	}
	held := slices.ContainsFunc(n.leases, func(l status.Lease) bool {
		unnamed := pod.Name == "" || l.Pod.Name == ""
		return slices.Contains(l.Addresses, pod.Address) && (unnamed || pod.Name == l.Pod.Namespace+"/"+l.Pod.Name)
	})
	switch {
	case held:
		return ""
	case pod.Name == "":
		return fmt.Sprintf("%s has no lease on %s", pod.Address, pod.Node)
	default:
		return fmt.Sprintf("pod %s has no lease for %s on %s, so Podway neither routes nor filters it; delete the "+
			"pod, and its successor will have one", pod.Name, pod.Address, pod.Node)
	}
}

func (n *daemon) staleRules(node string) string {
	const stale = "so its NetworkPolicy rules may be stale"
	if n.err != nil {
		return fmt.Sprintf("the daemon on %s does not answer, %s: %v", node, stale, n.err)
	}
	if !n.status.PolicyEnforced {
		return ""
	}
	for _, p := range n.status.Problems {
		if p.Kind == notEnforced || p.Kind == kube.APIUnavailable {
			return fmt.Sprintf("%s reports %s, %s", node, p.Kind, stale)
		}
	}
	if !n.status.Ready {
		return fmt.Sprintf("the daemon on %s is not ready, %s", node, stale)
	}
	return ""
}
