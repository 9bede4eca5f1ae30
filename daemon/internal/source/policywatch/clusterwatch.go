package policywatch

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
)

const (
	// definitionPoll is how often a node asks whether ClusterNetworkPolicy has been installed.
	definitionPoll = 15 * time.Second
	// definitionRetry follows a question that got no answer, and a watch whose resource has gone.
	definitionRetry = time.Second
)

// followClusterPolicies fills the mirror while the definition is installed, and keeps it empty otherwise.
func followClusterPolicies(ctx context.Context, client *kube.Client, m *kube.Mirror[policy.Policy]) {
	for ctx.Err() == nil {
		pause := definitionRetry
		group, err := client.ClusterPolicyGroup(ctx)
		switch {
		case err != nil:
			m.Report(kube.ClusterPolicies, err)
		case group != nil:
			watchUntilRemoved(ctx, group, m)
		default:
			m.Report(kube.ClusterPolicies, nil)
			m.Replace(nil)
			pause = definitionPoll
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func watchUntilRemoved(parent context.Context, group *rest.RESTClient, m *kube.Mirror[policy.Policy]) {
	ctx, stop := context.WithCancel(parent)
	defer stop()
	kube.Reader[*v1alpha2.ClusterNetworkPolicy, policy.Policy]{
		Convert: ClusterPolicy, OnReplace: m.Replace, OnUpdate: m.Set,
		OnError: func(err error) {
			m.Report(kube.ClusterPolicies, err)
			if apierrors.IsNotFound(err) {
				stop()
			}
		},
	}.Follow(ctx, kube.NewKind[*v1alpha2.ClusterNetworkPolicy](group, kube.ClusterPolicies))
	<-ctx.Done()
}

// LabelledNode converts a Node. Its addresses include those that it has in its pod ranges.
func LabelledNode(object *corev1.Node) *policy.LabelledNode {
	n := kube.ConvertNode(object)
	return &policy.LabelledNode{
		Labels: object.Labels, Addrs: slices.Concat(n.AllAddresses(), n.OwnAddrs(n.AllRanges())),
	}
}
