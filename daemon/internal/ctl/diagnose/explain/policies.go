package explain

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/policywatch"
)

// readPolicies returns the policies of both kinds.
func (w *world) readPolicies(ctx context.Context) (policies []*policy.Policy, err error) {
	var namespaced networkingv1.NetworkPolicyList
	if err := fetch(ctx, w.api.Networking.Get().Resource("networkpolicies"), &namespaced); err != nil {
		return nil, err
	}
	for i := range namespaced.Items {
		policies = append(policies, policywatch.Policy(&namespaced.Items[i]))
	}
	group, err := w.api.ClusterPolicyGroup(ctx)
	if group == nil {
		return policies, err
	}
	var clusterWide v1alpha2.ClusterNetworkPolicyList
	if err := fetch(ctx, group.Get().Resource(kube.ClusterPolicies), &clusterWide); err != nil {
		return nil, fmt.Errorf("listing the ClusterNetworkPolicies: %w", err)
	}
	for i := range clusterWide.Items {
		policies = append(policies, policywatch.ClusterPolicy(&clusterWide.Items[i]))
	}
	var objects corev1.NodeList
	if err := fetch(ctx, w.api.Core.Get().Resource("nodes"), &objects); err != nil {
		return nil, err
	}
	var nodes []policy.LabelledNode
	for i := range objects.Items {
		nodes = append(nodes, *policywatch.LabelledNode(&objects.Items[i]))
	}
	return policy.WithNodes(policies, nodes), nil
}

// judge returns the verdict of the enforced policies, and notes what a name or a dry run would change.
func (w *world) judge(view *policy.View, f *Flow, client netip.Addr) policy.Verdict {
	flow, policies := f.forPolicy(client), w.policies
	if f.Lookup != nil {
		policies = policy.WithAnswer(policies, f.Lookup.Chain, f.Lookup.Address)
	}
	verdict := policy.Explain(policy.Enforced(policies), view, flow)
	if !verdict.Egress.Allowed() {
		w.noteDomains(view, f, flow)
	}
	tried := policy.Explain(policies, view, flow)
	for _, decision := range []policy.Decision{tried.Egress, tried.Ingress} {
		if verdict.Allowed() && !decision.Allowed() {
			w.daemons.note("Without the dry run, this would be %s.", decision)
		}
	}
	return verdict
}

// noteDomains says what the rules with domainNames mean for a flow that its source may not send.
func (w *world) noteDomains(view *policy.View, f *Flow, flow policy.Flow) {
	asDialled := flow
	if f.Service != nil {
		asDialled.Dst, asDialled.Port = f.Service.Address.Addr(), f.Service.Address.Port()
	}
	domains := policy.OpeningDomains(policy.Enforced(w.policies), view, asDialled)
	if f.Lookup != nil {
		domains = slices.DeleteFunc(domains, func(d policy.Domain) bool {
			return !slices.ContainsFunc(f.Lookup.Chain, d.Matches)
		})
	}
	backend := view.Owner(flow.Dst)
	switch {
	case len(domains) == 0:
	case f.Service == nil:
		w.daemons.note("Egress is allowed after all while cluster DNS has given the pod this address for one of %s.",
			domains)
	case backend != nil:
		w.daemons.note("The rule for %s does not help: %s is the cluster's own, so policy sees the backend. Allow it "+
			"with this egress rule before the Deny: %s", domains, f.Service.Address.Addr(), acceptRule(backend, f))
	default:
		w.daemons.note("The rule for %s does not help: %s is the cluster's own, so policy sees the backend. Accept "+
			"%s with a networks peer.", domains, f.Service.Address.Addr(), flow.Dst)
	}
}

// acceptRule returns, in YAML, the rule of a ClusterNetworkPolicy that accepts the flow to a backend's workload.
func acceptRule(backend *policy.Pod, f *Flow) string {
	labels, _ := json.Marshal(workload.Labels(backend.Labels))
	return fmt.Sprintf("{action: Accept, to: [{pods: {namespaceSelector: {matchLabels: {%s: %s}}, podSelector: "+
		"{matchLabels: %s}}}], protocols: [{%s: {destinationPort: {number: %d}}}]}",
		corev1.LabelMetadataName, backend.Namespace, labels, strings.ToLower(string(f.Protocol)), f.Port)
}
