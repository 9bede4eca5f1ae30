package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// ExtraRangeRefused is the problem of an extra range that takes no pods. The node's other ranges still do.
const ExtraRangeRefused problem.Kind = "ExtraRangeRefused"

// checkExtra is Check for an extra range.
func (in *Input) checkExtra(n *cluster.Node, e cluster.ExtraRange) *Fault {
	r := e.Prefix
	if _, ok := RangeOfFamily(n.Ranges, r.Addr().Is6()); !ok {
		return &Fault{What: "is of a family that the Node's podCIDRs lack", fatal: true}
	}
	if known := in.clusterCIDRs(); !Within(r, known) {
		return &Fault{What: fmt.Sprintf("is inside none of the cluster CIDRs %v (--cluster-cidr)", known), fatal: true}
	}
	for other, m := range in.View.RangesOverlapping(r) {
		if (m.Name != n.Name || other != r) && in.beats(m, other, n, e) {
			return &Fault{What: fmt.Sprintf("overlaps pod range %s of node %s", other, m.Name), fatal: true}
		}
	}
	if !e.Listed && !in.Routed[r] && (in.Self == nil || n.Name != in.Self.Name) {
		// Only the node's own word stands for this range.
		for a := range in.View.AddressesIn(r) {
			return &Fault{What: in.coversNode(a).What, fatal: true}
		}
	}
	local := in.checkLocal(r)
	for _, f := range []*Fault{in.checkAlone(r), in.checkAddresses(n, r), local} {
		if f != nil {
			f.cutsOff = local != nil
			return f
		}
	}
	return nil
}

// beats reports whether one node's range has the better claim than another's extra range, which it overlaps.
func (in *Input) beats(m *cluster.Node, theirs netip.Prefix, n *cluster.Node, ours cluster.ExtraRange) bool {
	rival, extra := m.Extra(theirs)
	if !extra {
		return in.checkAlone(theirs) == nil || theirs.Bits() >= ours.Prefix.Bits()
	}
	if !Within(theirs, in.clusterCIDRs()) {
		return false
	}
	if a, b := in.rank(m, rival), in.rank(n, ours); a != b {
		return a > b
	}
	if m.Name == n.Name {
		return slices.Index(n.AllRanges(), theirs) < slices.Index(n.AllRanges(), ours.Prefix)
	}
	return cluster.CompareAge(m, n) < 0
}

// rank orders the claims to an extra range. Whoever serves it keeps it.
func (in *Input) rank(n *cluster.Node, e cluster.ExtraRange) int {
	known := in.RoutedTo[e.Prefix] == n.Name || in.Self != nil && n.Name == in.Self.Name && in.Held[e.Prefix]
	switch {
	case e.Listed && (e.Served || known && n.FromFile):
		return 3
	case known && (e.Served || !e.Listed):
		return 2
	case e.Served:
		return 1
	}
	return 0
}

// Within reports whether a range lies wholly inside one of some others.
func Within(r netip.Prefix, wider []netip.Prefix) bool {
	return slices.ContainsFunc(wider, func(w netip.Prefix) bool { return w.Bits() <= r.Bits() && w.Contains(r.Addr()) })
}

func (in *Input) clusterCIDRs() []netip.Prefix {
	return sortedSet(slices.Concat(in.View.Services.ClusterCIDRs, in.ClusterCIDRs))
}

func describeExtra(f *Fault, n *cluster.Node, r netip.Prefix, effect string) string {
	return fmt.Sprintf("extra range %s of node %s %s: %s; correct the annotation %s", r, n.Name, f.What, effect,
		owned.ExtraRangesAnnotation)
}

// planExtraRanges serves the listed ranges that are good, and those that may still have pods.
func (in *Input) planExtraRanges(l *Local) {
	extras := slices.DeleteFunc(slices.Clone(in.Self.ExtraRanges), func(e cluster.ExtraRange) bool {
		return !e.Listed && !in.Held[e.Prefix]
	})
	for _, r := range slices.SortedFunc(maps.Keys(in.Held), netip.Prefix.Compare) {
		if e, known := in.Self.Extra(r); !known && !slices.Contains(in.Self.Ranges, r) {
			extras = append(extras, e)
		}
	}
	for _, e := range extras {
		r := e.Prefix
		fault := in.checkExtra(in.Self, e)
		if fault == nil && in.conflict(r) != "" {
			fault = &Fault{What: "is held by a link of this node", fatal: true}
		}
		if fault != nil {
			l.Problems = append(l.Problems,
				problem.New(ExtraRangeRefused, "%s", describeExtra(fault, in.Self, r, "it gets no new pod")))
		}
		if fault != nil && (fault.fatal || !in.Held[r]) {
			continue
		}
		l.Serves, l.Extra = append(l.Serves, r), append(l.Extra, r)
		if fault == nil {
			l.Covered = append(l.Covered, r)
		}
		if fault == nil && e.Listed {
			l.Offered = append(l.Offered, r)
		}
	}
}

// addExtraRanges gives each of a peer's extra ranges the path of its podCIDR of that family.
func (in *Input) addExtraRanges(p *Peer) {
	for _, e := range p.Node.ExtraRanges {
		r := Range{Prefix: e.Prefix, Extra: true, Reason: RangeTaken}
		fault, first := in.checkExtra(p.Node, e), p.RangeOf(e.Prefix.Addr().Is6())
		stays := fault != nil && e.Served && !fault.fatal && (!fault.cutsOff || in.Routed[e.Prefix])
		if (fault == nil || stays) && first.Reason != RangeTaken && in.conflict(e.Prefix) == "" {
			r.Routed, r.Reason, r.Via = true, first.Reason, first.Via
		}
		// Its own node reports a range that it does not serve.
		if fault != nil && e.Served && !stays {
			p.report(problem.New(PeerRangeRefused, "%s", describeExtra(fault, p.Node, e.Prefix, "it is not routed")))
		}
		p.Ranges = append(p.Ranges, r)
	}
}

// Routes reports whether the peer can route an extra range, or need not.
func (p *Peer) Routes(r netip.Prefix) bool {
	n := p.Node
	switch {
	case n.FromFile || n.Readiness == cluster.NotReady:
		return true
	case n.Announcement == nil:
		return !n.RunsForeign()
	}
	return Within(r, n.Announcement.ClusterCIDRs)
}
