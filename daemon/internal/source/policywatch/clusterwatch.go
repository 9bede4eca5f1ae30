package policywatch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

const (
	// definitionPoll is how often a node asks whether ClusterNetworkPolicy has been installed.
	definitionPoll = 15 * time.Second
	// definitionRetry follows a question that got no answer, and a watch whose resource has gone.
	definitionRetry = time.Second
)

// followClusterPolicies fills the mirror while the definition is installed, and keeps it empty otherwise.
func followClusterPolicies(ctx context.Context, client *kube.Client, m *mirror[policy.Policy]) {
	for empty := false; ctx.Err() == nil; {
		pause := definitionRetry
		group, err := client.ClusterPolicyGroup(ctx)
		switch {
		case err != nil:
			m.report(kube.ClusterPolicies, err)
		case group != nil:
			watchUntilRemoved(ctx, group, m)
			empty = false
		default:
			m.report(kube.ClusterPolicies, nil)
			if !empty {
				m.replace(nil)
			}
			empty, pause = true, definitionPoll
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func watchUntilRemoved(parent context.Context, group *rest.RESTClient, m *mirror[policy.Policy]) {
	ctx, stop := context.WithCancel(parent)
	defer stop()
	watch := watchInto(m, group, kube.ClusterPolicies, ClusterPolicy)
	watch.OnError = func(err error) {
		m.report(kube.ClusterPolicies, err)
		if apierrors.IsNotFound(err) {
			stop()
		}
	}
	watch.Run(ctx)
}

// LabelledNode converts a Node. Its addresses include those that it has in its pod ranges.
func LabelledNode(object *corev1.Node) *policy.LabelledNode {
	n := kube.ConvertNode(object)
	node := &policy.LabelledNode{Labels: object.Labels, Addrs: n.AllAddresses()}
	for _, r := range n.AllRanges() {
		node.Addrs = append(node.Addrs, owned.NodeAddr(r))
	}
	return node
}
