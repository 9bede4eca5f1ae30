// Package preflight judges a cluster's address plan before Podway is installed:
// what collides, what fits, and what would work instead. It changes nothing.
package preflight

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
)

// The defaults of kube-controller-manager and kubelet.
const (
	DefaultMaskV4  = 24
	DefaultMaskV6  = 64
	DefaultMaxPods = 110
	// mostSplitBits is how much longer than an IPv6 cluster CIDR's the controller manager lets a node's mask be.
	mostSplitBits = 16
)

// Plan is what is known of a cluster's addresses.
type Plan struct {
	ClusterCIDRs []netip.Prefix
	Services     []cluster.ServiceRange
	// Networks are those of the nodes, and others that pods must reach.
	Networks []netip.Prefix
	Nodes    []*cluster.Node
	// MaskV4 and MaskV6 are the length of a node's pod range; 0 for the default.
	MaskV4, MaskV6 int
	// WantNodes and MaxPods are what has to fit; 0 if not known.
	WantNodes, MaxPods int
	// Partial, if set, says why Services may be incomplete.
	Partial string
}

// Report is the judgement of a plan.
type Report struct {
	ClusterCIDRs []Capacity             `json:"clusterCIDRs"`
	Services     []cluster.ServiceRange `json:"serviceRanges"`
	Networks     []netip.Prefix         `json:"nodeNetworks"`
	// Nodes counts those that exist, and PodsPerNode is what the smallest of their ranges holds.
	Nodes       int      `json:"nodes"`
	PodsPerNode int      `json:"podsPerNode,omitempty"`
	Problems    []string `json:"problems"`
	Warnings    []string `json:"warnings"`
	// Suggested are cluster CIDRs that would work, for each family that has a problem.
	Suggested []Capacity `json:"suggested"`
}

// Capacity is what fits in a cluster CIDR.
type Capacity struct {
	Range    netip.Prefix `json:"range"`
	NodeMask int          `json:"nodeMask"`
	// Nodes and PodsPerNode stop at the largest int32.
	Nodes       int `json:"nodes"`
	PodsPerNode int `json:"podsPerNode"`
}

func power(bits int) int {
	if bits >= 31 {
		return math.MaxInt32
	}
	return 1 << max(bits, 0)
}

// podsIn leaves out the probe's and the node's address, and IPv4's broadcast address.
func podsIn(r netip.Prefix) int {
	size, kept := power(r.Addr().BitLen()-r.Bits()), 3
	if size == math.MaxInt32 {
		return size
	} else if r.Addr().Is6() {
		kept = 2
	}
	return max(size-kept, 0)
}

func capacity(cidr netip.Prefix, mask int) Capacity {
	c := Capacity{Range: cidr, NodeMask: mask, PodsPerNode: podsIn(netip.PrefixFrom(cidr.Addr(), mask))}
	if mask >= cidr.Bits() {
		c.Nodes = power(mask - cidr.Bits())
	}
	return c
}

// mask is the one given, else that of the nodes' ranges, else the default.
func (p Plan) mask(v6 bool) int {
	given, standard := p.MaskV4, DefaultMaskV4
	if v6 {
		given, standard = p.MaskV6, DefaultMaskV6
	}
	if given != 0 {
		return given
	}
	for _, n := range p.Nodes {
		for _, r := range n.Ranges {
			if r.Addr().Is6() == v6 {
				return r.Bits()
			}
		}
	}
	return standard
}

type judge struct {
	Plan
	Report
	in *plan.Input
	// troubled has the families, true for IPv6, that need another cluster CIDR.
	troubled map[bool]bool
}

func (j *judge) problem(r netip.Prefix, format string, args ...any) {
	j.troubled[r.Addr().Is6()] = true
	j.Problems = append(j.Problems, fmt.Sprintf(format, args...))
}

func (j *judge) warn(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}

// Judge fails only for a plan that cannot be judged.
func (p Plan) Judge() (Report, error) {
	switch {
	case p.MaskV4 < 0 || p.MaskV4 > 32 || p.MaskV6 < 0 || p.MaskV6 > 128:
		return Report{}, errors.New("the mask of a node's range must be from 1 to 32 for IPv4, and from 1 to " +
			"128 for IPv6")
	case p.WantNodes < 0 || p.MaxPods < 0:
		return Report{}, errors.New("the numbers of nodes and pods cannot be negative")
	}
	view := cluster.NewView(p.Nodes)
	view.Services.Ranges = p.Services
	j := &judge{Plan: p, in: &plan.Input{View: view}, troubled: map[bool]bool{}, Report: Report{
		ClusterCIDRs: []Capacity{}, Services: append([]cluster.ServiceRange{}, p.Services...),
		Networks: append([]netip.Prefix{}, p.Networks...),
		Nodes:    len(p.Nodes), Problems: []string{}, Warnings: []string{}, Suggested: []Capacity{},
	}}
	assigned := slices.ContainsFunc(p.Nodes, func(n *cluster.Node) bool { return len(n.Ranges) > 0 })
	if len(p.ClusterCIDRs) == 0 && !assigned {
		j.problem(netip.Prefix{}, "no pod range is set: give kubeadm a podSubnet, start kube-controller-manager with "+
			"--allocate-node-cidrs=true and --cluster-cidr, or turn on the range allocator of Podway's chart")
	}
	for i, cidr := range p.ClusterCIDRs {
		j.judgeCIDR(cidr, p.ClusterCIDRs[:i], assigned)
	}
	j.judgeNodes(assigned)
	j.judgeServices()
	for _, v6 := range []bool{false, true} {
		if !j.troubled[v6] {
			continue
		}
		if c, ok := p.suggest(v6); ok {
			j.Suggested = append(j.Suggested, c)
		} else {
			j.warn("no private range is both free and large enough")
		}
	}
	return j.Report, nil
}
