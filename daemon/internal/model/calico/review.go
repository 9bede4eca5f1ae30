package calico

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
)

// Review finds all in Calico's objects that Podway could not carry on with.
func Review(ctx context.Context, get foreign.Getter, nodes []*cluster.Node) (foreign.Review, error) {
	review, err := ReviewPolicy(ctx, get, nodes)
	pools, poolsErr := ListPools(ctx, get)
	peering, peeringErr := reviewPeering(ctx, get)
	review.Obstacles = slices.Concat(reviewPools(pools, nodes), peering, review.Obstacles)
	for _, p := range pools {
		if p.Fault == nil && !p.IsPodways() {
			review.Pools = append(review.Pools, foreign.Pool{
				Name: p.Metadata.Name, Range: p.Spec.CIDR, Masquerades: p.Spec.NATOutgoing, Disabled: p.Spec.Disabled,
			})
		}
	}
	return review, errors.Join(err, poolsErr, peeringErr)
}

func reviewPools(pools []Pool, nodes []*cluster.Node) (obstacles []string) {
	report := func(format string, args ...any) { obstacles = append(obstacles, fmt.Sprintf(format, args...)) }
	pools = slices.DeleteFunc(slices.Clone(pools), Pool.IsPodways)
	if len(pools) == 0 {
		report("the Kubernetes API has no IPPool in crd.projectcalico.org, so Calico keeps its state in etcd or in " +
			"its v3 definitions, or is not installed; move the nodes by draining them")
	}
	for _, p := range pools {
		if p.Fault != nil {
			report("IPPool %s is malformed: %v; delete it", p.Metadata.Name, p.Fault)
		}
	}
	pools = slices.DeleteFunc(pools, func(p Pool) bool { return p.Fault != nil })
	if old := toSwitch(pools); len(old) > 0 {
		report("%s", switchObstacle(old))
	}
	firstVXLAN := slices.IndexFunc(pools, func(p Pool) bool { return p.Spec.usesVXLAN() })
	for _, p := range pools {
		name := p.Metadata.Name
		if p.Spec.usesVXLAN() && p.Spec.VXLANMode != pools[firstVXLAN].Spec.VXLANMode {
			report("the IPPools %s and %s differ in vxlanMode; give both the same",
				pools[firstVXLAN].Metadata.Name, name)
		}
		if selector := p.Spec.NodeSelector; selector != "" && selector != "all()" && !p.Spec.Disabled {
			report("IPPool %s serves only the nodes %.80q, and Podway gives pods addresses from "+
				"podCIDRs; set its nodeSelector to all() if nothing depends on that", name, selector)
		}
	}
	if len(pools) == 0 {
		return obstacles
	}
	return slices.Concat(obstacles, reviewFamily(pools, nodes, false), reviewFamily(pools, nodes, true))
}

// reviewFamily finds the nodes that have a podCIDR where Calico has no pool, or the other way round.
func reviewFamily(pools []Pool, nodes []*cluster.Node, v6 bool) []string {
	ofFamily := slices.IndexFunc(pools, func(p Pool) bool { return p.Spec.CIDR.Addr().Is6() == v6 })
	hasPool := ofFamily >= 0
	var names []string
	var podRange netip.Prefix
	for _, n := range nodes {
		if r, hasRange := plan.RangeOfFamily(n.Ranges, v6); hasRange != hasPool && n.RunsForeign() {
			names, podRange = append(names, n.Name), r
		}
	}
	switch {
	case len(names) == 0:
		return nil
	case hasPool:
		return []string{fmt.Sprintf("node %s has no podCIDR of the family of %s; set the chart's "+
			"rangeAllocator.enabled and clusterCIDRs, which gives podCIDRs to each Node that has none",
			some(names), pools[ofFamily].Spec.CIDR)}
	}
	return []string{fmt.Sprintf("node %s has a podCIDR such as %s, and Calico has no IPPool of that family, so its "+
		"nodes could not reach new pods there; add such a pool", some(names), podRange)}
}

// object has the fields that matter of all kinds whose mere existence, or one switch, is an obstacle.
type object struct {
	BPFEnabled, WireguardEnabled, WireguardEnabledV6              bool
	VXLANVNI, VXLANPort                                           int
	ServiceClusterIPs, ServiceExternalIPs, ServiceLoadBalancerIPs []struct{ CIDR string }
}

// rule makes an obstacle of the objects of a kind that it applies to.
type rule struct {
	path    string
	applies func(object) bool
	// text has a place for the objects' names.
	text string
}

func always(object) bool { return true }

var policyRules = []rule{
	{API + "hostendpoints", always, "Podway has no equal of the HostEndpoints %s; protect the nodes with their own " +
		"firewall, and delete these"},
	{API + "felixconfigurations", func(o object) bool { return o.BPFEnabled }, "the FelixConfiguration %s turns " +
		"on the eBPF data plane, whose pods cannot be adopted; switch Calico to iptables or nftables first"},
	{API + "felixconfigurations", func(o object) bool { return o.WireguardEnabled || o.WireguardEnabledV6 },
		"the FelixConfiguration %s turns on WireGuard, which the two networks cannot share; turn it off, and set " +
			"the chart's encryption once all nodes have moved"},
	{"/apis/policy.networking.k8s.io/v1alpha1/adminnetworkpolicies", always, "Podway does not enforce the " +
		"AdminNetworkPolicies %s; write them as ClusterNetworkPolicies"},
	{"/apis/policy.networking.k8s.io/v1alpha1/baselineadminnetworkpolicies", always, "Podway does not enforce the " +
		"BaselineAdminNetworkPolicy %s; write it as a ClusterNetworkPolicy"},
}

var peeringRules = []rule{
	{API + "bgppeers", always, "Podway does not take over the sessions of the BGPPeers %s, and would not announce " +
		"Calico's blocks; delete them, and set the chart's bgp for the nodes that move"},
	{API + "bgpconfigurations", func(o object) bool {
		return len(o.ServiceClusterIPs)+len(o.ServiceExternalIPs)+len(o.ServiceLoadBalancerIPs) > 0
	}, "the BGPConfiguration %s announces Service addresses, which a moved node would stop doing; take those out, " +
		"and use the chart's loadBalancer and bgp"},
	{API + "felixconfigurations", func(o object) bool {
		return cmp.Or(o.VXLANVNI, VNI) != VNI || cmp.Or(o.VXLANPort, Port) != Port
	}, "the FelixConfiguration %s changes the tunnel's VNI or port, and Podway speaks only Calico's defaults"},
	{API + "ipreservations", always, "Podway would issue addresses that the IPReservations %s hold back, if they " +
		"lie in a podCIDR; delete them if none does"},
}

func reviewPeering(ctx context.Context, get foreign.Getter) ([]string, error) {
	return apply(ctx, get, peeringRules)
}

func apply(ctx context.Context, get foreign.Getter, rules []rule) (obstacles []string, err error) {
	for _, r := range rules {
		objects, err := list(ctx, get, r.path)
		if err != nil {
			return nil, err
		}
		var names []string
		for _, o := range objects {
			var spec object
			_ = json.Unmarshal(o.Spec, &spec) // Calico would not read a field of another type either
			if r.applies(spec) {
				names = append(names, o.Metadata.Name)
			}
		}
		if len(names) > 0 {
			obstacles = append(obstacles, fmt.Sprintf(r.text, some(names)))
		}
	}
	return obstacles, nil
}

// some joins the first few names.
func some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// ReviewPolicy is the part of Review that concerns Felix's policy, and so holds for Canal too.
func ReviewPolicy(ctx context.Context, get foreign.Getter, _ []*cluster.Node) (review foreign.Review, err error) {
	review.Obstacles, err = apply(ctx, get, policyRules)
	namespaced, namespacedErr := list(ctx, get, API+"networkpolicies")
	global, globalErr := list(ctx, get, API+"globalnetworkpolicies")
	var users, operators []Policy
	for _, o := range append(namespaced, global...) {
		if p := ParsePolicy(o.Metadata, o.Spec); p.IsOperators() {
			operators = append(operators, p)
		} else {
			users = append(users, p)
		}
	}
	review.Policies = Translate(users)
	if len(users) > 0 {
		review.Obstacles = append(review.Obstacles, fmt.Sprintf("Podway does not enforce Calico's own kinds of policy "+
			"(%s); apply the equals that \"podwayctl migrate --dry-run\" prints, and then delete Calico's",
			some(review.Titles())))
	}
	operatorsErr := reviewOperators(ctx, get, operators, &review)
	return review, errors.Join(err, namespacedErr, globalErr, operatorsErr)
}

// reviewOperators insists on a policy for Whisker. Only the operator's policies keep other pods from its pages, which
// show all flows of the cluster with no login.
func reviewOperators(ctx context.Context, get foreign.Getter, policies []Policy, review *foreign.Review) error {
	if len(policies) > 0 {
		review.Notes = append(review.Notes, "The policies that Calico's operator has made for Calico's own pods do "+
			"not hold on a node that has moved.")
	}
	if !slices.ContainsFunc(policies, func(p Policy) bool { return strings.HasSuffix(p.Metadata.Name, ".whisker") }) {
		return nil
	}
	const name = "podway-whisker"
	closing, err := list(ctx, get, "/apis/networking.k8s.io/v1/namespaces/calico-system/networkpolicies")
	if err == nil && !slices.ContainsFunc(closing, func(o stored) bool { return o.Metadata.Name == name }) {
		review.Obstacles = append(review.Obstacles, "on a node that has moved, any pod could read the cluster's flows "+
			"from Whisker; apply Podway's chart with Helm, which then adds the NetworkPolicy calico-system/"+name+
			", or write one of that name that denies ingress to the pods with the label k8s-app=whisker")
	}
	return err
}
