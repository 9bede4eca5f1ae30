package drops

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// describe names a refused flow's ends and policies. It returns false for a dry run that has ended since.
func describe(rules *policy.InForce, refusal feature.Refusal, flow policy.Flow) (status.Drop, bool) {
	program := rules.Enforced
	if refusal.DryRun {
		program = rules.DryRun
	}
	if program == nil {
		return status.Drop{}, false
	}
	drop := status.Drop{
		Direction: refusal.Direction.String(), DryRun: refusal.DryRun,
		From: end(rules.View, rules.View.Unaliased(flow.Src)), To: end(rules.View, flow.Dst),
		Protocol: flow.Protocol.Describe(), Port: flow.Port,
	}
	if refusal.Relayed {
		drop.Direction, drop.DeniedBy = describeRelayed(program, rules.View, flow)
		return drop, true
	}
	decision := program.Decide(rules.View, refusal.Direction, flow)
	if decision.Reason == policy.Denied {
		drop.DeniedBy = decision.Rule.Describe(refusal.Direction)
	}
	for _, ref := range decision.Selecting {
		drop.IsolatedBy = append(drop.IsolatedBy, status.Ref(ref))
	}
	return drop, true
}

// describeRelayed names the Deny for which this node has refused to pass on another node's connection.
func describeRelayed(program *policy.Program, view *policy.View, flow policy.Flow) (direction, deniedBy string) {
	for _, d := range []policy.Direction{policy.Egress, policy.Ingress} {
		if decision := program.Decide(view, d, flow); decision.Reason == policy.Denied {
			return d.String(), decision.Rule.Describe(d)
		}
	}
	return policy.Ingress.String(), "a ClusterNetworkPolicy's Deny, since this node cannot know the two ends"
}

func end(view *policy.View, addr netip.Addr) status.DropEnd {
	if pod := view.Owner(addr); pod != nil {
		return status.DropEnd{Address: addr, Pod: status.Ref(pod.Ref), Labels: pod.Labels}
	}
	for _, local := range view.Locals() {
		if slices.Contains(local.Addrs, addr) {
			return status.DropEnd{Address: addr, Pod: status.Ref(local.Pod), Unknown: true}
		}
	}
	return status.DropEnd{Address: addr, Unknown: view.IsStranger(addr)}
}
