package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/policywatch"
)

// world is the part of the cluster that one question touches.
type world struct {
	// api has no Client with a cluster file, which knows no pods, Services or policies.
	api       access.API
	namespace string
	nodes     []*cluster.Node
	policies  []*policy.Policy
	known     policy.Cluster
	podsOn    map[string][]corev1.Pod
	// services is nil until allServices has read them.
	services []corev1.Service
	daemons  *daemons
}

// party is a pod, a node or an address, with an address of each family that it has.
type party struct {
	kind       Kind
	name, node string
	addrs      []netip.Addr
	pod        *policy.Pod
	// literal says that the person named the address itself.
	literal bool
}

func fetch(ctx context.Context, request *rest.Request, into runtime.Object) error {
	return request.Timeout(access.Timeout).Do(ctx).Into(into)
}

func readWorld(ctx context.Context, a *access.Access, namespace string) (w *world, err error) {
	w = &world{known: policy.Cluster{Namespaces: map[string]policy.Labels{}}, podsOn: map[string][]corev1.Pod{}}
	w.nodes, err = a.Nodes(ctx)
	if err != nil || a.ClusterFile != "" {
		return w, err
	}
	w.api, _ = a.API() // Nodes has used it
	w.namespace = cmp.Or(namespace, w.api.Namespace)
	w.policies, err = w.readPolicies(ctx)
	if err != nil {
		return nil, err
	}
	var namespaces corev1.NamespaceList
	if err := fetch(ctx, w.api.Core.Get().Resource("namespaces"), &namespaces); err != nil {
		return nil, err
	}
	for _, ns := range namespaces.Items {
		w.known.Namespaces[ns.Name] = ns.Labels
	}
	for _, n := range w.nodes {
		w.known.Nodes = append(w.known.Nodes, policy.Node{
			Name: n.Name, Addrs: n.Addresses(), TunnelAddrs: n.OwnAddrs(n.AllRanges()),
			Ranges: slices.Concat(n.AllRanges(), n.InheritedRanges()),
		})
	}
	return w, nil
}

// resolve returns one party, or several for a Deployment.
func (w *world) resolve(ctx context.Context, n Name) ([]party, error) {
	if n.Kind == Deployment && w.api.Client != nil {
		return w.replicas(ctx, n)
	}
	one, err := w.resolveOne(ctx, n)
	return []party{one}, err
}

func (w *world) resolveOne(ctx context.Context, n Name) (party, error) {
	switch {
	case n.Kind == Address:
		return w.holder(ctx, n.Addr)
	case n.Kind == Node:
		return w.node(n.Name)
	case w.api.Client == nil:
		return party{}, fmt.Errorf("a cluster file has no %s %s; give an address, which \"podwayctl leases\" shows",
			n.Kind, n.Name)
	}
	var object corev1.Pod
	if err := fetch(ctx, w.api.Core.Get().Namespace(cmp.Or(n.Namespace, w.namespace)).Resource("pods").Name(n.Name),
		&object); err != nil {
		return party{}, fmt.Errorf("in namespace %s: %w", cmp.Or(n.Namespace, w.namespace), err)
	}
	pod := policywatch.Pod(&object)
	if pod == nil { // it is on the host's network
		return w.node(object.Spec.NodeName)
	}
	if len(pod.Addrs) == 0 {
		return party{}, fmt.Errorf("pod %s is %s, and has no address", pod.Ref, object.Status.Phase)
	}
	return w.podParty(pod), nil
}

func (w *world) podParty(pod *policy.Pod) party {
	w.known.Pods = append(w.known.Pods, pod)
	return party{kind: Pod, name: pod.String(), node: pod.Node, addrs: pod.Addrs, pod: pod}
}

func (w *world) node(name string) (party, error) {
	for _, n := range w.nodes {
		if n.Name == name {
			return party{
				kind: Node, name: name, node: name, addrs: []netip.Addr{n.Underlay(false), n.Underlay(true)},
			}, nil
		}
	}
	return party{}, fmt.Errorf("the cluster has no node %q", name)
}

// holder finds who has an address. One that lies unused in a pod range has a node all the same.
func (w *world) holder(ctx context.Context, addr netip.Addr) (party, error) {
	p := party{kind: Address, addrs: []netip.Addr{addr}, literal: true}
	for _, n := range slices.SortedFunc(slices.Values(w.nodes), cluster.CompareAge) {
		if slices.Contains(slices.Concat(n.AllAddresses(), n.OwnAddrs(n.AllRanges())), addr) {
			p.kind, p.name, p.node = Node, n.Name, n.Name
			return p, nil
		}
		if slices.ContainsFunc(n.AllRanges(), func(r netip.Prefix) bool { return r.Contains(addr) }) {
			p.node = cmp.Or(p.node, n.Name)
		}
	}
	if p.node == "" {
		return p, nil
	}
	if w.api.Client == nil {
		p.kind = Pod
		return p, nil
	}
	pods, err := w.pods(ctx, p.node)
	var newest *policy.Pod // a pod that is being deleted may still show the address
	for i := range pods {
		if pod := policywatch.Pod(&pods[i]); pod != nil && slices.Contains(pod.Addrs, addr) &&
			(newest == nil || pod.Created > newest.Created) {
			newest = pod
		}
	}
	if newest != nil {
		p = w.podParty(newest)
		p.addrs = []netip.Addr{addr}
	}
	return p, err
}

func (w *world) pods(ctx context.Context, node string) (_ []corev1.Pod, err error) {
	if _, read := w.podsOn[node]; !read {
		var list corev1.PodList
		err = fetch(ctx, w.api.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+node), &list)
		w.podsOn[node] = list.Items
	}
	return w.podsOn[node], err
}
