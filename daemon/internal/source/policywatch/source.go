// Package policywatch reads NetworkPolicies, Pods and Namespaces from the API
// server and cuts them down to the types of package policy. It writes nothing.
package policywatch

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// Policies follows the NetworkPolicies. It is safe for concurrent use.
type Policies struct{ mirror *mirror[policy.Policy] }

// WatchPolicies follows them until ctx ends. It calls changed, which must not
// block or call back, whenever List or Err has something new.
func WatchPolicies(ctx context.Context, client *kube.Client, changed func()) *Policies {
	return &Policies{startMirror(ctx, client.Networking, "networkpolicies", Policy, changed)}
}

// List returns the policies in no order, and a number that changes when they do.
func (p *Policies) List() (policies []*policy.Policy, revision uint64, synced bool) {
	revision, synced = p.mirror.each(func(_ policy.Ref, one *policy.Policy) { policies = append(policies, one) })
	return policies, revision, synced
}

// Err returns the cause while the watch is refused, or has long been failing.
func (p *Policies) Err() error { return p.mirror.failure() }

// Pods follows the Pods and Namespaces. It is safe for concurrent use.
type Pods struct {
	pods       *mirror[policy.Pod]
	namespaces *mirror[policy.Labels]
}

// WatchPods is like WatchPolicies. Of other nodes' pods it keeps only those that have an address.
func WatchPods(ctx context.Context, client *kube.Client, node string, changed func()) *Pods {
	pod := func(object *corev1.Pod) *policy.Pod {
		if p := Pod(object); p != nil && (len(p.Addrs) > 0 || p.Node == node) {
			return p
		}
		return nil
	}
	labels := func(ns *corev1.Namespace) *policy.Labels { return new(policy.Labels(ns.Labels)) }
	return &Pods{
		pods:       startMirror(ctx, client.Core, "pods", pod, changed),
		namespaces: startMirror(ctx, client.Core, "namespaces", labels, changed),
	}
}

// Revision changes whenever the cluster does. Read it before Cluster.
func (p *Pods) Revision() uint64 { return p.pods.currentRevision() + p.namespaces.currentRevision() }

// Cluster returns a snapshot, which has no nodes.
func (p *Pods) Cluster() (cluster policy.Cluster, synced bool) {
	cluster.Namespaces = map[string]policy.Labels{}
	_, pods := p.pods.each(func(_ policy.Ref, pod *policy.Pod) { cluster.Pods = append(cluster.Pods, pod) })
	_, namespaces := p.namespaces.each(func(ns policy.Ref, labels *policy.Labels) {
		cluster.Namespaces[ns.Name] = *labels
	})
	return cluster, pods && namespaces
}

// Err is like that of Policies.
func (p *Pods) Err() error { return cmp.Or(p.pods.failure(), p.namespaces.failure()) }
