// Package policywatch reads policies, and the objects that they select, from the API
// server and cuts them down to the types of package policy. It writes nothing.
package policywatch

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// Policies follows the policies of both kinds. It is for one goroutine.
type Policies struct {
	namespaced, cluster *kube.Mirror[policy.Policy]
	// nodes is watched only while a rule selects nodes.
	nodes      *kube.Mirror[policy.LabelledNode]
	watchNodes func()
	stopNodes  context.CancelFunc
}

// Revision changes when the policies do.
type Revision struct{ namespaced, cluster, nodes uint64 }

// WatchPolicies follows them until ctx ends. It calls changed, which must not
// block or call back, whenever List or Err has something new.
func WatchPolicies(ctx context.Context, client *kube.Client, changed func()) *Policies {
	namespaced := kube.NewKind[*networkingv1.NetworkPolicy](client.Networking, "networkpolicies")
	p := &Policies{
		namespaced: kube.NewMirror(ctx, namespaced, Policy, changed),
		cluster:    &kube.Mirror[policy.Policy]{Wake: changed},
	}
	p.watchNodes = func() {
		nodesCtx, stop := context.WithCancel(ctx)
		p.nodes, p.stopNodes = kube.NewMirror(nodesCtx, client.Nodes, LabelledNode, changed), stop
	}
	go followClusterPolicies(ctx, client, p.cluster)
	return p
}

// List returns the policies in no order, with the nodes that they select filled in.
func (p *Policies) List() (policies []*policy.Policy, revision Revision, synced bool) {
	add := func(_ kube.Key, one *policy.Policy) { policies = append(policies, one) }
	var clusterSynced, nodesSynced bool
	revision.namespaced, synced = p.namespaced.Each(add)
	revision.cluster, clusterSynced = p.cluster.Each(add)
	synced = synced && clusterSynced
	if !slices.ContainsFunc(policies, (*policy.Policy).SelectsNodes) {
		if p.nodes != nil {
			p.stopNodes()
			p.nodes = nil
		}
		return policies, revision, synced
	}
	if p.nodes == nil {
		p.watchNodes()
	}
	var nodes []policy.LabelledNode
	revision.nodes, nodesSynced = p.nodes.Each(func(_ kube.Key, n *policy.LabelledNode) { nodes = append(nodes, *n) })
	return policy.WithNodes(policies, nodes), revision, synced && nodesSynced
}

// Err returns the cause while a watch is refused, or has long been failing.
func (p *Policies) Err() error {
	err := cmp.Or(p.namespaced.Err(), p.cluster.Err())
	if err == nil && p.nodes != nil {
		return p.nodes.Err()
	}
	return err
}

// Pods follows the Pods, the Namespaces and the NodePorts. It is safe for concurrent use.
type Pods struct {
	pods       *kube.Mirror[policy.Pod]
	namespaces *kube.Mirror[policy.Labels]
	nodePorts  *kube.Mirror[[]policy.NodePort]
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
		pods:       kube.NewMirror(ctx, client.Pods, pod, changed),
		namespaces: kube.NewMirror(ctx, client.Namespaces, labels, changed),
		nodePorts:  kube.NewMirror(ctx, client.Services, nodePorts, changed),
	}
}

// Revision changes whenever the cluster does. Read it before Cluster.
func (p *Pods) Revision() uint64 {
	return p.pods.Revision() + p.namespaces.Revision() + p.nodePorts.Revision()
}

// Cluster returns a snapshot, which has no nodes.
func (p *Pods) Cluster() (cluster policy.Cluster, synced bool) {
	cluster.Namespaces = map[string]policy.Labels{}
	_, pods := p.pods.Each(func(_ kube.Key, pod *policy.Pod) { cluster.Pods = append(cluster.Pods, pod) })
	_, namespaces := p.namespaces.Each(func(ns kube.Key, labels *policy.Labels) {
		cluster.Namespaces[ns.Name] = *labels
	})
	_, services := p.nodePorts.Each(func(_ kube.Key, ports *[]policy.NodePort) {
		cluster.NodePorts = append(cluster.NodePorts, *ports...)
	})
	return cluster, pods && namespaces && services
}

// Err is like that of Policies.
func (p *Pods) Err() error {
	return cmp.Or(p.pods.Err(), p.namespaces.Err(), p.nodePorts.Err())
}
