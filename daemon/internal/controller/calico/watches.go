package calico

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	model "github.com/podway/podway/daemon/internal/model/calico"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// object leaves its spec undecoded, so that a malformed one does not end the watch.
type object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
}

type page[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// These have the names of their kinds, by which the client decodes them.
type (
	IPAMBlock               object
	IPAMBlockList           page[IPAMBlock]
	IPPool                  object
	IPPoolList              page[IPPool]
	NetworkPolicy           object
	NetworkPolicyList       page[NetworkPolicy]
	GlobalNetworkPolicy     object
	GlobalNetworkPolicyList page[GlobalNetworkPolicy]
)

// The copies share their parts, which nothing changes.

func (o *IPAMBlock) DeepCopyObject() runtime.Object               { return new(*o) }
func (o *IPAMBlockList) DeepCopyObject() runtime.Object           { return new(*o) }
func (o *IPPool) DeepCopyObject() runtime.Object                  { return new(*o) }
func (o *IPPoolList) DeepCopyObject() runtime.Object              { return new(*o) }
func (o *NetworkPolicy) DeepCopyObject() runtime.Object           { return new(*o) }
func (o *NetworkPolicyList) DeepCopyObject() runtime.Object       { return new(*o) }
func (o *GlobalNetworkPolicy) DeepCopyObject() runtime.Object     { return new(*o) }
func (o *GlobalNetworkPolicyList) DeepCopyObject() runtime.Object { return new(*o) }

func metadata(o metav1.ObjectMeta) model.Metadata {
	return model.Metadata{Name: o.Name, Namespace: o.Namespace, Labels: o.Labels, ResourceVersion: o.ResourceVersion}
}

// watches follow Calico's objects. Of a policy they keep only its title.
type watches struct {
	blocks             *kube.Mirror[model.Block]
	pools              *kube.Mirror[model.Pool]
	namespaced, global *kube.Mirror[string]
}

func startWatches(ctx context.Context, api *kube.Client, wakeSharer, wakePolicies func()) (w watches) {
	group, _ := api.CustomGroup(groupVersion, // the same address made api itself
		&IPAMBlock{}, &IPAMBlockList{}, &IPPool{}, &IPPoolList{},
		&NetworkPolicy{}, &NetworkPolicyList{}, &GlobalNetworkPolicy{}, &GlobalNetworkPolicyList{})
	w.blocks = kube.NewMirror(ctx, kube.NewKind[*IPAMBlock](group, "ipamblocks"),
		func(o *IPAMBlock) *model.Block { return model.ParseBlock(metadata(o.ObjectMeta), o.Spec) }, wakeSharer)
	w.pools = kube.NewMirror(ctx, kube.NewKind[*IPPool](group, "ippools"),
		func(o *IPPool) *model.Pool { return model.ParsePool(metadata(o.ObjectMeta), o.Spec) }, wakeSharer)
	w.namespaced = kube.NewMirror(ctx, kube.NewKind[*NetworkPolicy](group, "networkpolicies"),
		func(o *NetworkPolicy) *string { return policyTitle(object(*o)) }, wakePolicies)
	w.global = kube.NewMirror(ctx, kube.NewKind[*GlobalNetworkPolicy](group, "globalnetworkpolicies"),
		func(o *GlobalNetworkPolicy) *string { return policyTitle(object(*o)) }, wakePolicies)
	return w
}

// policyTitle is nil for a policy that Calico's operator has made.
func policyTitle(o object) *string {
	if p := model.ParsePolicy(metadata(o.ObjectMeta), o.Spec); !p.IsOperators() {
		return new(p.Title())
	}
	return nil
}

func (w watches) policies() (titles []string) {
	add := func(_ kube.Key, title *string) { titles = append(titles, *title) }
	w.namespaced.Each(add)
	w.global.Each(add)
	return titles
}

// addresses has no Nodes yet. malformed names the objects that Calico itself could not have written.
func (w watches) addresses() (a model.Addresses, synced bool, malformed error) {
	faults := map[string]error{}
	_, blocksSynced := w.blocks.Each(func(key kube.Key, b *model.Block) {
		if b.Fault == nil {
			a.Blocks = append(a.Blocks, b)
			return
		}
		a.Malformed, faults["IPAMBlock "+key.Name] = append(a.Malformed, key.Name), b.Fault
	})
	_, poolsSynced := w.pools.Each(func(key kube.Key, p *model.Pool) {
		a.Pools = append(a.Pools, *p)
		if p.Fault != nil {
			faults["IPPool "+key.Name] = p.Fault
		}
	})
	slices.Sort(a.Malformed)
	slices.SortFunc(a.Pools, func(p, q model.Pool) int { return cmp.Compare(p.Metadata.Name, q.Metadata.Name) })
	if len(faults) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(faults)))
		malformed = fmt.Errorf("the %s is malformed, so no node gets its addresses (%d such objects in all): %w",
			first, len(faults), faults[first])
	}
	return a, blocksSynced && poolsSynced, malformed
}

func (w watches) err() error { return errors.Join(w.blocks.Err(), w.pools.Err()) }
