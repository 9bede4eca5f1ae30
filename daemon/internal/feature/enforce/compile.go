package enforce

import (
	"strings"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// compiled is all that follows from one revision of the policies.
type compiled struct {
	// enforced leaves out the policies in a dry run. dryRun has all, and is nil if there are none such.
	enforced, dryRun   *policy.Program
	policies, inDryRun int
	hasDomains         bool
	problems           []problem.Problem
}

func compile(policies []*policy.Policy, m mode) *compiled {
	var enforced []*policy.Policy
	if m == modeOn {
		enforced = policy.Enforced(policies)
	}
	c := &compiled{enforced: policy.Compile(enforced), policies: len(policies), inDryRun: len(policies) - len(enforced)}
	if c.inDryRun > 0 {
		c.dryRun = policy.Compile(policies)
	}
	for _, p := range policies {
		c.hasDomains = c.hasDomains || p.HasDomains()
		if len(p.Faults) > 0 {
			c.problems = append(c.problems, problem.New(NotUnderstood, "ClusterNetworkPolicy %s fails closed: %s",
				p.Name, strings.Join(p.Faults, "; ")))
		}
	}
	return c
}
