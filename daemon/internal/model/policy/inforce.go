package policy

import "slices"

// Enforced returns the policies that are not in a dry run.
func Enforced(policies []*Policy) []*Policy {
	return slices.DeleteFunc(slices.Clone(policies), func(p *Policy) bool { return p.DryRun })
}

// InForce is what a node's rules were last made from.
type InForce struct {
	// Enforced gives the verdicts. DryRun has all policies, and is nil if none is in a dry run.
	Enforced, DryRun *Program
	// AfterLapse says that this daemon found the rules gone, so that open connections may never have been judged.
	AfterLapse bool
	// View is shared, so nothing may be filled from it.
	View *View
	// IsOpen reports whether DNS has opened an address for a pod of the node.
	IsOpen func(Opening) bool
}

// Decide is one end of Explain, at a cost that does not depend on other namespaces' policies.
func (p *Program) Decide(v *View, d Direction, flow Flow) Decision {
	pod := v.Owner(flow.subject(d))
	if pod == nil {
		return Decision{Direction: d, Reason: NotAPod}
	}
	return v.decide(slices.Concat(p.policies[""], p.policies[pod.Namespace]), d, pod, flow)
}
