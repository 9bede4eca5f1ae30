package explain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"

	"github.com/podway/podway/daemon/internal/model/policy"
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

// judge returns the verdict of the enforced policies, and notes what a dry run would change.
func (w *world) judge(d *daemons, view *policy.View, flow policy.Flow) policy.Verdict {
	verdict := policy.Explain(policy.Enforced(w.policies), view, flow)
	if !verdict.Egress.Allowed() {
		if domains := policy.OpeningDomains(policy.Enforced(w.policies), view, flow); len(domains) > 0 {
			d.note("Egress is allowed after all while cluster DNS has given the pod this address for one of %s.",
				domains)
		}
	}
	tried := policy.Explain(w.policies, view, flow)
	for _, decision := range []policy.Decision{tried.Egress, tried.Ingress} {
		if verdict.Allowed() && !decision.Allowed() {
			d.note("Without the dry run, this would be %s.", decision)
		}
	}
	return verdict
}
