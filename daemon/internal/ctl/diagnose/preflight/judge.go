package preflight

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

func (j *judge) judgeCIDR(cidr netip.Prefix, earlier []netip.Prefix, assigned bool) {
	c := capacity(cidr, j.mask(cidr.Addr().Is6()))
	j.Report.ClusterCIDRs = append(j.Report.ClusterCIDRs, c)
	// The daemon's own check, as if one node had the whole of it, among nodes that have nothing.
	whole := *j.in
	whole.View = cluster.NewView(withoutRanges(j.Plan.Nodes))
	whole.View.Services = j.in.View.Services
	if fault := whole.Check(&cluster.Node{}, cidr); fault != nil && assigned {
		j.warn("cluster CIDR %s %s: a node whose range does so is refused", cidr, fault.What)
	} else if fault != nil {
		j.problem(cidr, "cluster CIDR %s %s", cidr, fault.What)
	}
	if i := slices.IndexFunc(j.Plan.Networks, cidr.Overlaps); i >= 0 {
		j.problem(cidr, "cluster CIDR %s overlaps the nodes' network %s", cidr, j.Plan.Networks[i])
	}
	if i := slices.IndexFunc(earlier, func(p netip.Prefix) bool {
		return p.Addr().Is6() == cidr.Addr().Is6()
	}); i >= 0 {
		j.problem(cidr, "cluster CIDRs %s and %s are of one family, and Kubernetes takes one of each", earlier[i], cidr)
	}
	switch nodes := max(j.WantNodes, len(j.Plan.Nodes)); {
	case c.Nodes == 0:
		j.problem(cidr, "cluster CIDR %s is smaller than one node's range, which is a /%d", cidr, c.NodeMask)
	case c.Nodes < nodes:
		j.problem(cidr, "cluster CIDR %s has room for %d ranges of size /%d, and there are %d nodes",
			cidr, c.Nodes, c.NodeMask, nodes)
	case cidr.Addr().Is6() && c.NodeMask-cidr.Bits() > mostSplitBits:
		j.problem(cidr, "kube-controller-manager does not cut cluster CIDR %s into /%d ranges: the masks may differ "+
			"by at most %d", cidr, c.NodeMask, mostSplitBits)
	}
	if c.PodsPerNode < max(j.MaxPods, 1) {
		j.problem(cidr, "a /%d holds %d pods, and a node is to run %d", c.NodeMask, c.PodsPerNode, max(j.MaxPods, 1))
	} else if c.PodsPerNode < cmp.Or(j.MaxPods, DefaultMaxPods) {
		j.warn("a /%d holds %d pods, and kubelet admits %d unless its maxPods is lowered",
			c.NodeMask, c.PodsPerNode, DefaultMaxPods)
	}
}

func withoutRanges(nodes []*cluster.Node) (bare []*cluster.Node) {
	for _, n := range nodes {
		copied := *n
		copied.Ranges = nil
		bare = append(bare, &copied)
	}
	return bare
}

func (j *judge) judgeNodes(assigned bool) {
	for _, n := range j.Plan.Nodes {
		if n.Invalid != "" {
			j.warn("node %s has a value that Podway ignores: %s", n.Name, n.Invalid)
		}
		if len(n.Ranges) == 0 && (assigned || len(j.Plan.ClusterCIDRs) > 0) {
			j.warn("node %s has no pod range yet, and Podway waits there until it has", n.Name)
		}
		for _, r := range n.Ranges {
			j.PodsPerNode = min(cmp.Or(j.PodsPerNode, podsIn(r)), podsIn(r))
			if fault := j.in.Check(n, r); fault != nil {
				j.problem(r, "pod range %s of node %s %s: it needs a range %s", r, n.Name, fault.What, fault.Avoid)
			} else if i := slices.IndexFunc(j.Plan.Networks, r.Overlaps); i >= 0 {
				j.problem(r, "pod range %s of node %s overlaps the nodes' network %s", r, n.Name, j.Plan.Networks[i])
			} else if podsIn(r) < j.MaxPods && len(j.Plan.ClusterCIDRs) == 0 {
				j.problem(r, "pod range %s of node %s holds %d pods, and a node is to run %d",
					r, n.Name, podsIn(r), j.MaxPods)
			}
		}
		for other := range j.in.View.Holders(cmp.Or(n.Underlay(false), n.Underlay(true))) {
			if other.Name < n.Name {
				j.warn("nodes %s and %s report the same address; run podwayd with --iface, or correct kubelet's "+
					"--node-ip", other.Name, n.Name)
				break
			}
		}
	}
}

// judgeServices finds what another pod range would not cure.
func (j *judge) judgeServices() {
	if len(j.Plan.Services) == 0 {
		j.warn("no service range is known, so none was checked; pass --service-cidr")
	} else if j.Partial != "" {
		j.warn("the service range check is partial: %s; pass --service-cidr", j.Partial)
	}
	for _, s := range j.Plan.Services {
		var what string
		if i := slices.IndexFunc(j.Plan.Networks, s.Prefix.Overlaps); i >= 0 {
			what = "overlaps the nodes' network " + j.Plan.Networks[i].String()
		}
		for addr := range j.in.View.AddressesIn(s.Prefix) {
			what = "covers " + addr.String() + ", the address of node " + j.in.View.LikeliestHolder(addr).Name
			break
		}
		if what == "" {
			continue
		}
		if free, ok := j.freeServiceRange(s.Prefix); ok {
			what += "; " + free.String() + " is free"
		}
		j.Problems = append(j.Problems, "service range "+s.Prefix.String()+" ("+s.Origin+") "+what)
	}
}
