package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// MTU limits, and the bytes that each encapsulation adds over IPv4.
const (
	minMTUWithIPv6    = 1280
	vxlanOverhead     = 50
	wireGuardOverhead = 60
	ipv6Surcharge     = 20
)

// Local is the plan for this node itself.
type Local struct {
	// Serves are the node's ranges that are in service.
	Serves []netip.Prefix
	// Covered are those of them that get an unreachable route. The podCIDRs among them answer probes.
	Covered []netip.Prefix
	// Extra are the extra ranges among them, which come last. Offered are those that may take new pods.
	Extra, Offered []netip.Prefix
	// Refusal, if set, is why no new pod is admitted.
	Refusal string
	// PodMTU is for new pods, and OverlayMTU for the tunnel or WireGuard.
	PodMTU, OverlayMTU         int
	ServiceCIDRs, ClusterCIDRs []netip.Prefix
	// ServiceRanges are ServiceCIDRs with their origins.
	ServiceRanges []cluster.ServiceRange
	// PodsOnly are the cluster CIDRs that hold nothing else this node knows of.
	// Traffic to them is never masqueraded, even before the range's node is known.
	PodsOnly []netip.Prefix
	Inheritance
	Announcement cluster.Announcement
	Problems     []problem.Problem
}

// Local plans this node, which must have a range.
func (in *Input) Local() *Local {
	l := &Local{ClusterCIDRs: in.clusterCIDRs()}
	l.ServiceRanges, l.PodsOnly = in.ServiceRanges(), in.podsOnly(l)
	for _, s := range l.ServiceRanges {
		l.ServiceCIDRs = append(l.ServiceCIDRs, s.Prefix)
	}
	l.ServiceCIDRs = sortedSet(l.ServiceCIDRs)
	in.planRanges(l)
	podCIDRs := slices.Clone(l.Serves)
	in.planExtraRanges(l)
	in.planMTU(l)
	l.Announcement = cluster.Announcement{
		Version: cluster.AnnouncementVersion, Ranges: podCIDRs, ExtraRanges: l.Extra, ClusterCIDRs: l.ClusterCIDRs,
	}
	in.planInheritance(l)
	l.Announcement.AcceptsClear = in.Encryption == EncryptionPermissive
	if h := in.Host; h.V4 != cluster.OfFamily(in.Self.InternalIPs, false) ||
		h.V6 != cluster.OfFamily(in.Self.InternalIPs, true) {
		l.Announcement.Underlay = cmp.Or(h.V4, h.V6)
		if h.V4.IsValid() {
			l.Announcement.UnderlayV6 = h.V6
		}
	}
	l.Problems = append(l.Problems, in.warnings(l)...)
	return l
}

func sortedSet(prefixes []netip.Prefix) []netip.Prefix {
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}

func (in *Input) planRanges(l *Local) {
	var refusals []string
	for _, r := range in.Self.Ranges {
		fault := in.Check(in.Self, r)
		if fault != nil {
			refusals = append(refusals, fault.describe(in.Self, r, "new pods are refused here"))
			l.Problems = append(l.Problems, problem.New(PodRangeRefused, "%s", refusals[len(refusals)-1]))
		}
		if fault == nil || !fault.fatal && in.InUse[r] {
			l.Serves = append(l.Serves, r)
		}
		// An unreachable route over a refused range would hide what it overlaps.
		if conflict := in.conflict(r); conflict != "" && fault == nil {
			l.Problems = append(l.Problems, problem.New(RouteConflict, "%s", conflict))
		} else if fault == nil {
			l.Covered = append(l.Covered, r)
		}
	}
	if in.View.Node(in.Self.Name) == nil && len(refusals) == 0 {
		refusals = append(refusals,
			fmt.Sprintf("node %s is not registered, so its pod range may pass to another: new pods are refused here; "+
				"restart kubelet to register it again", in.Self.Name))
	}
	l.Refusal = strings.Join(refusals, "; ")
}

// conflict describes a link whose own route is that of a pod range.
func (in *Input) conflict(r netip.Prefix) string {
	for _, s := range in.Host.Subnets {
		if s.Prefix == r {
			return fmt.Sprintf("link %s holds pod range %s, and Podway leaves its route alone; if an earlier pod "+
				"network left the link, remove it with \"ip link delete %s\"", s.Link.Name, r, s.Link.Name)
		}
	}
	return ""
}

func (in *Input) planMTU(l *Local) {
	room := in.Host.MTU - vxlanOverhead
	if in.UsesWireGuard() {
		room = in.Host.MTU - wireGuardOverhead
	}
	if in.Host.TunnelSource.Is6() {
		room -= ipv6Surcharge
	}
	l.PodMTU, l.OverlayMTU = room, room
	if in.Mode == ModeDirect && !in.UsesWireGuard() {
		l.PodMTU = in.Host.MTU
	}
	chosen, origin := in.MTU, "--mtu"
	if in.Self.MTU != 0 {
		chosen, origin = in.Self.MTU, "the annotation "+owned.MTUAnnotation
	}
	if chosen > l.PodMTU {
		l.Problems = append(l.Problems, problem.New(MTUTooLarge, "%s is %d, but only %d fits through %s: "+
			"large packets between nodes depend on path MTU discovery; lower it or leave it out",
			origin, chosen, l.PodMTU, in.Host.Underlay.Name))
	}
	if chosen != 0 {
		l.PodMTU, l.OverlayMTU = chosen, min(chosen, room)
	}
	smallest := cluster.MinMTU
	if _, ok := RangeOfFamily(in.Self.Ranges, true); ok {
		smallest = minMTUWithIPv6
	}
	l.PodMTU, l.OverlayMTU = max(l.PodMTU, smallest), max(l.OverlayMTU, smallest)
}

func (in *Input) warnings(l *Local) (problems []problem.Problem) {
	if why := in.View.Services.Partial; why != "" && len(in.ServiceCIDRs) == 0 {
		problems = append(problems,
			problem.New(ServiceCheckPartial, "the service range check is partial: %s; pass --service-cidr", why))
	}
	for _, c := range l.ClusterCIDRs {
		for _, s := range in.ServiceRanges() {
			if c.Overlaps(s.Prefix) && l.Refusal == "" {
				problems = append(problems,
					problem.New(ClusterCIDROverlap, "cluster CIDR %s overlaps service range %s (%s): this node is "+
						"not affected, but one that is given a range inside %s will be refused",
						c, s.Prefix, s.Origin, s.Prefix))
			}
		}
	}
	for _, rule := range in.Host.CapturingRules {
		problems = append(problems, capturing(rule))
	}
	if in.Self.Invalid != "" {
		problems = append(problems, invalid(in.Self))
	}
	if p, shared := in.duplicate(in.Self, cmp.Or(in.Host.V4, in.Host.V6)); shared {
		problems = append(problems, p)
	}
	return problems
}

func capturing(rule machine.Rule) problem.Problem {
	ip, selector := "ip", "from all"
	if rule.V6 {
		ip = "ip -6"
	}
	if rule.From.IsSingleIP() {
		selector = "from " + rule.From.Addr().String()
	} else if rule.From.IsValid() {
		selector = "from " + rule.From.String()
	}
	return problem.New(RuleCapturesPods, "the routing rule \"%d: %s lookup %d\" comes before Podway's and sends "+
		"packets for pods elsewhere; remove it with \"%s rule del priority %d\", and add it again with a priority "+
		"above %d, also where it is configured",
		rule.Priority, selector, rule.Table, ip, rule.Priority, owned.RuleTunnel)
}

func invalid(n *cluster.Node) problem.Problem {
	return problem.New(InvalidNode, "node %s has a value that is ignored until it is corrected: %s", n.Name, n.Invalid)
}

// duplicate reports other nodes whose underlay is the same address.
func (in *Input) duplicate(n *cluster.Node, a netip.Addr) (p problem.Problem, shared bool) {
	const named = 5
	names := []string{n.Name}
	for m := range in.View.Holders(a) {
		if m.Name != n.Name && m.Underlay(a.Is6()) == a {
			names = append(names, m.Name)
			if len(names) == named {
				break
			}
		}
	}
	slices.Sort(names)
	return problem.New(DuplicateAddress, "nodes %s all report the address %s, so packets cannot tell them apart; "+
		"name the link that joins the nodes with --iface, correct kubelet's --node-ip, or delete a Node that no "+
		"longer exists", strings.Join(names, ", "), a), len(names) > 1
}

// TunnelMAC follows from a node's first pod range, so that peers need no exchange to know it.
func TunnelMAC(first netip.Prefix) [6]byte {
	if a := first.Addr(); a.Is4() {
		b := a.As4()
		return [6]byte{0x72, byte(first.Bits()), b[0], b[1], b[2], b[3]}
	}
	b := first.Addr().As16()
	sum := sha256.Sum256(append(b[:], byte(first.Bits())))
	sum[0] = sum[0]&^1 | 6 // unicast, locally administered, and never 0x72
	return [6]byte(sum[:6])
}

// NodeAddrs returns the node's own address in each podCIDR in service.
func (l *Local) NodeAddrs() (addrs []netip.Addr) {
	for _, r := range l.PodCIDRs(l.Serves) {
		if addr := l.OwnAddr(r); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// PodCIDRs leaves the extra ranges out of some of the node's ranges.
func (l *Local) PodCIDRs(ranges []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(ranges), func(r netip.Prefix) bool { return slices.Contains(l.Extra, r) })
}

func (in *Input) podsOnly(l *Local) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(l.ClusterCIDRs), func(c netip.Prefix) bool {
		for range in.View.AddressesIn(c) {
			return true
		}
		return in.checkLocal(c) != nil ||
			slices.ContainsFunc(in.Host.Subnets, func(s machine.Subnet) bool { return s.Prefix.Overlaps(c) })
	})
}
