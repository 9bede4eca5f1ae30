package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Domain is a name in lower case with no final dot. One that starts with "*." stands for all names below the rest.
type Domain string

// NewDomain takes a name as people or DNS write it.
func NewDomain(text string) Domain { return Domain(strings.ToLower(strings.TrimSuffix(text, "."))) }

// Matches reports whether the domain is a name, or stands for it.
func (d Domain) Matches(name Domain) bool {
	if suffix, wild := strings.CutPrefix(string(d), "*"); wild {
		return len(name) > len(suffix) && strings.HasSuffix(string(name), suffix)
	}
	return d == name
}

// ID names the domain's sets.
func (d Domain) ID() ID { return newID(string(d)) }

// Opening is an address that DNS has given one pod for a domain.
type Opening struct {
	Link   string
	Domain Domain
	Addr   netip.Addr
}

// Domains returns, by link, the domains in the rules of each local pod that has any.
func (e Elements) Domains() map[string][]Domain {
	byLink := map[string][]Domain{}
	for _, pod := range e.Subjects[Egress] {
		for _, chain := range pod.Chains {
			for _, step := range chain.Steps {
				if step.Domain != "" {
					byLink[pod.Link] = append(byLink[pod.Link], step.Domain)
				}
			}
		}
	}
	return byLink
}

// HasDomains reports whether a rule of the policy accepts by name.
func (p *Policy) HasDomains() bool {
	return slices.ContainsFunc(p.Rules[Egress], func(r Rule) bool { return len(r.Domains) > 0 })
}

// WithAnswer returns the policies as they act for a pod whose lookup has led through a chain of names to an address.
func WithAnswer(policies []*Policy, chain []Domain, addr netip.Addr) []*Policy {
	return withOpenAddress(policies, addr, func(d Domain) bool { return slices.ContainsFunc(chain, d.Matches) })
}

// withOpenAddress returns the policies with a block for an address in each rule that has a domain for which it is open.
func withOpenAddress(policies []*Policy, addr netip.Addr, open func(Domain) bool) []*Policy {
	policies = slices.Clone(policies)
	for i, original := range policies {
		if !original.HasDomains() {
			continue
		}
		changed := *original
		changed.Rules[Egress] = nil
		for _, rule := range original.Rules[Egress] {
			if slices.ContainsFunc(rule.Domains, open) {
				rule.Blocks = append(slices.Clone(rule.Blocks), Block{CIDR: netip.PrefixFrom(addr, addr.BitLen())})
			}
			changed.Rules[Egress] = append(changed.Rules[Egress], rule)
		}
		policies[i] = &changed
	}
	return policies
}

// DecideNow is Program.Decide for the enforced policies, with the addresses that DNS has opened. The
// answers of another node's pod are not known here, so all of its domains count as open.
func (f *InForce) DecideNow(d Direction, flow Flow) Decision {
	pod := f.View.Owner(flow.subject(d))
	if pod == nil {
		return Decision{Direction: d, Reason: NotAPod}
	}
	local := slices.IndexFunc(f.View.Locals(), func(l Local) bool { return slices.Contains(l.Addrs, flow.Src) })
	clusterPolicies := withOpenAddress(f.Enforced.policies[""], flow.Dst, func(domain Domain) bool {
		return local < 0 || f.IsOpen(Opening{Link: f.View.Locals()[local].Link, Domain: domain, Addr: flow.Dst})
	})
	return f.View.decide(slices.Concat(clusterPolicies, f.Enforced.policies[pod.Namespace]), d, pod, flow)
}

// OpeningDomains returns the domains that would let a flow leave its source, had they resolved to its destination.
func OpeningDomains(policies []*Policy, v *View, flow Flow) (domains []Domain) {
	for i, original := range policies {
		for j, rule := range original.Rules[Egress] {
			if len(rule.Domains) == 0 {
				continue
			}
			resolved, tried := *original, slices.Clone(policies)
			resolved.Rules[Egress] = slices.Clone(original.Rules[Egress])
			resolved.Rules[Egress][j].AnyPeer = true
			tried[i] = &resolved
			if Explain(tried, v, flow).Egress.Allowed() {
				domains = append(domains, rule.Domains...)
			}
		}
	}
	return domains
}
