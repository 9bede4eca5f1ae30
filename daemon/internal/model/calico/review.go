package calico

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	return review, errors.Join(err, poolsErr, peeringErr)
}

func reviewPools(pools []Pool, nodes []*cluster.Node) (obstacles []string) {
	report := func(format string, args ...any) { obstacles = append(obstacles, fmt.Sprintf(format, args...)) }
	pools = slices.DeleteFunc(slices.Clone(pools), Pool.IsPodways)
	if len(pools) == 0 {
		report("the Kubernetes API has no IPPool, so Calico keeps its state in etcd or is not installed; " +
			"move the nodes by draining them")
	}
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
	for _, n := range nodes {
		for _, v6 := range []bool{false, true} {
			podRange, hasRange := plan.RangeOfFamily(n.Ranges, v6)
			ofFamily := slices.IndexFunc(pools, func(p Pool) bool { return p.Spec.CIDR.Addr().Is6() == v6 })
			hasPool := ofFamily >= 0
			if hasRange && len(pools) > 0 && !hasPool && n.RunsForeign() {
				report("node %s has the podCIDR %s, and Calico has no IPPool of that family, so its nodes could not "+
					"reach new pods there; add such a pool", n.Name, podRange)
			}
			if hasPool && !hasRange && n.RunsForeign() {
				report("node %s has no podCIDR of the family of %s; set the chart's rangeAllocator.enabled and "+
					"clusterCIDRs, which gives podCIDRs to each Node that has none", n.Name, pools[ofFamily].Spec.CIDR)
			}
		}
	}
	return obstacles
}

// object has the fields that matter of all kinds whose mere existence, or one switch, is an obstacle.
type object struct {
	Metadata Metadata
	Spec     struct {
		BPFEnabled, WireguardEnabled, WireguardEnabledV6              bool
		VXLANVNI, VXLANPort                                           int
		ServiceClusterIPs, ServiceExternalIPs, ServiceLoadBalancerIPs []struct{ CIDR string }
	}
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
	{API + "felixconfigurations", func(o object) bool { return o.Spec.BPFEnabled }, "the FelixConfiguration %s turns " +
		"on the eBPF data plane, whose pods cannot be adopted; switch Calico to iptables or nftables first"},
	{API + "felixconfigurations", func(o object) bool { return o.Spec.WireguardEnabled || o.Spec.WireguardEnabledV6 },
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
		return len(o.Spec.ServiceClusterIPs)+len(o.Spec.ServiceExternalIPs)+len(o.Spec.ServiceLoadBalancerIPs) > 0
	}, "the BGPConfiguration %s announces Service addresses, which a moved node would stop doing; take those out, " +
		"and use the chart's loadBalancer and bgp"},
	{API + "felixconfigurations", func(o object) bool {
		return cmp.Or(o.Spec.VXLANVNI, VNI) != VNI || cmp.Or(o.Spec.VXLANPort, Port) != Port
	}, "the FelixConfiguration %s changes the tunnel's VNI or port, and Podway speaks only Calico's defaults"},
	{API + "ipreservations", always, "Podway would issue addresses that the IPReservations %s hold back, if they " +
		"lie in a podCIDR; delete them if none does"},
}

func reviewPeering(ctx context.Context, get foreign.Getter) ([]string, error) {
	return apply(ctx, get, peeringRules)
}

func apply(ctx context.Context, get foreign.Getter, rules []rule) (obstacles []string, err error) {
	for _, r := range rules {
		objects, err := list[object](ctx, get, r.path)
		if err != nil {
			return nil, err
		}
		var names []string
		for _, o := range objects {
			if r.applies(o) {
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
	namespaced, namespacedErr := list[Policy](ctx, get, API+"networkpolicies")
	global, globalErr := list[Policy](ctx, get, API+"globalnetworkpolicies")
	policies := slices.DeleteFunc(append(namespaced, global...), Policy.protectsCalico)
	review.Policies = Translate(policies)
	var names []string
	for _, p := range review.Policies {
		names = append(names, p.Name)
	}
	if len(names) > 0 {
		review.Obstacles = append(review.Obstacles, fmt.Sprintf("Podway does not enforce Calico's own kinds of policy "+
			"(%s); apply the equals that \"podwayctl migrate --dry-run\" prints, and then delete Calico's",
			some(names)))
	}
	return review, errors.Join(err, namespacedErr, globalErr)
}
