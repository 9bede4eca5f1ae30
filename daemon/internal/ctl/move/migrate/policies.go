package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/policywatch"
)

// Policy is what enforcing a NetworkPolicy would mean.
type Policy struct {
	// Name and each of Isolates have their namespace.
	Name     string   `json:"name"`
	Isolates []string `json:"isolates"`
	// Refuses are connections that are open or have just ended. They go on, but could not be made again.
	Refuses []string `json:"refuses"`
}

func (c Cluster) judgePolicies(ctx context.Context, p *Plan, nodes []*cluster.Node, found findings) error {
	policies, known, err := c.readPolicies(ctx)
	if err != nil || len(policies) == 0 {
		return err
	}
	for _, n := range nodes {
		one := policy.Node{Name: n.Name, Addrs: n.Addresses(), TunnelAddrs: n.OwnAddrs(n.Ranges)}
		for _, r := range n.Ranges {
			if !c.Network.OwnAllocator {
				one.TunnelAddrs = append(one.TunnelAddrs, r.Addr())
			}
		}
		known.Nodes = append(known.Nodes, one)
	}
	refused := refusals(policies, policy.NewView(known, "", nil), found.connections)
	for _, one := range policies {
		shown := Policy{Name: one.String(), Isolates: []string{}, Refuses: append([]string{}, refused[one.Ref]...)}
		for _, pod := range known.Pods {
			if pod.Namespace == one.Namespace && one.Pods.Matches(pod.Labels) {
				shown.Isolates = append(shown.Isolates, pod.String())
			}
		}
		p.Policies = append(p.Policies, shown)
	}
	switch {
	case c.Network.Enforcing != "":
		p.note("%s enforces the policies now. Its rules stay until Podway's are in force.", c.Network.Title)
	case p.sets.flag("network-policy") == "false" && found.enforced:
		p.note("The chart's networkPolicy.enabled is off, so Podway leaves the policy controller's rules alone.")
	case p.sets.flag("network-policy") == "false":
		p.note("The chart's networkPolicy.enabled is off, so the policies stay unenforced.")
	case p.sets.flag("network-policy") == "dry-run":
		p.note("The chart's networkPolicy.dryRun is on, so Podway refuses nothing, and \"podwayctl drops\" shows " +
			"what it would.")
	case found.enforced:
		p.note("A policy controller enforces the policies now. Its rules stay until Podway's are in force.")
	default:
		p.NeedsConsent = true
	}
	return nil
}

func (c Cluster) readPolicies(ctx context.Context) (policies []*policy.Policy, known policy.Cluster, err error) {
	var objects networkingv1.NetworkPolicyList
	var namespaces corev1.NamespaceList
	policiesErr := c.API.Networking.Get().Resource("networkpolicies").Timeout(access.Timeout).Do(ctx).Into(&objects)
	namespacesErr := c.API.Core.Get().Resource("namespaces").Timeout(access.Timeout).Do(ctx).Into(&namespaces)
	pods, podsErr := c.API.PodsWithNetwork(ctx, "")
	if err := errors.Join(policiesErr, namespacesErr, podsErr); err != nil {
		return nil, known, fmt.Errorf("reading what NetworkPolicies refer to: %w", err)
	}
	for i := range objects.Items {
		policies = append(policies, policywatch.Policy(&objects.Items[i]))
	}
	policies = policy.Enforced(policies)
	known.Namespaces = map[string]policy.Labels{}
	for _, namespace := range namespaces.Items {
		known.Namespaces[namespace.Name] = namespace.Labels
	}
	for i := range pods {
		known.Pods = append(known.Pods, policywatch.Pod(&pods[i]))
	}
	return policies, known, nil
}

// refusals returns, for each policy, the connections that it selects a pod of and that no rule allows.
func refusals(policies []*policy.Policy, view *policy.View, connections []status.Connection) map[policy.Ref][]string {
	name := func(a netip.Addr) string {
		if pod := view.Owner(a); pod != nil {
			return " (" + pod.String() + ")"
		}
		return ""
	}
	refused := map[policy.Ref][]string{}
	for _, c := range connections {
		verdict := policy.Explain(policies, view, policy.Flow{
			Src: c.From, Dst: c.To.Addr(), Protocol: policy.Protocol(c.Protocol), Port: c.To.Port(),
		})
		text := fmt.Sprintf("%s from %s%s to %s%s", protocol(c), c.From, name(c.From), c.To, name(c.To.Addr()))
		for _, decision := range []policy.Decision{verdict.Egress, verdict.Ingress} {
			for _, ref := range decision.Selecting {
				if !decision.Allowed() {
					refused[ref] = append(refused[ref], text)
				}
			}
		}
	}
	for ref, texts := range refused {
		refused[ref] = slices.Compact(slices.Sorted(slices.Values(texts))) // both ends' nodes have it
	}
	return refused
}

func protocol(c status.Connection) string {
	names := map[policy.Protocol]string{policy.TCP: "TCP", policy.UDP: "UDP", policy.SCTP: "SCTP"}
	return cmp.Or(names[policy.Protocol(c.Protocol)], fmt.Sprint("protocol ", c.Protocol))
}

func describe(c status.Connection) string {
	return fmt.Sprintf("%s from %s to %s", protocol(c), c.From, c.To)
}
