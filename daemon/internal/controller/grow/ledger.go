package grow

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/controller/space"
	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// The problems that the ledger finds. Each is an Event on the Node that it concerns.
const (
	NoRoom    problem.Kind = "NoRoomToGrow"
	SpaceUsed problem.Kind = "GrowCIDRInUse"
)

// mostPerFamily keeps one node from taking all the space.
const mostPerFamily = cluster.MostExtraRanges / 2

// ledger decides which ranges are given and taken back. It touches nothing.
type ledger struct {
	spaces       []space.Space
	settings     task.Settings
	releaseAfter time.Duration
	// promised holds a range until the watch shows it on its Node. A write that
	// failed may still have happened, so a failure does not free it.
	promised map[request]netip.Prefix
	// spareSince is when a node was first seen to offer a range back.
	spareSince map[change]time.Time
}

// request is a node's wish for a range of one family.
type request struct {
	node string
	v6   bool
}

// change adds a range to a Node's list, or takes it off.
type change struct {
	node     string
	prefix   netip.Prefix
	takeBack bool
}

type outcome struct {
	changes  []change
	problems []problem.Problem
	// again is when a spare range will be due.
	again time.Duration
}

func newLedger(cidrs []netip.Prefix, releaseAfter time.Duration, settings task.Settings) *ledger {
	l := &ledger{settings: settings, releaseAfter: releaseAfter, promised: map[request]netip.Prefix{}}
	for _, cidr := range cidrs {
		l.spaces = append(l.spaces, space.New(cidr))
	}
	return l
}

func wants(n *cluster.Node, v6 bool) bool {
	return n != nil && n.Announcement != nil && n.Announcement.Demand.Wants(v6) > n.ListedRanges(v6)
}

// due reports whether a Node still calls for the change.
func (c change) due(n *cluster.Node) bool {
	e, _ := n.Extra(c.prefix)
	if c.takeBack {
		return e.Listed && n.Announcement != nil && slices.Contains(n.Announcement.Demand.Spare, c.prefix)
	}
	return !e.Listed && wants(n, c.prefix.Addr().Is6())
}

func (l *ledger) plan(c *task.Cluster, now time.Time) (out outcome) {
	l.takeBack(c, now, &out)
	var requests []request
	for _, n := range c.Nodes {
		for _, own := range n.Ranges {
			if i := slices.IndexFunc(l.spaces, func(s space.Space) bool { return s.CIDR.Overlaps(own) }); i >= 0 {
				out.report(n, SpaceUsed, "pod range %s of node %s is inside --grow-cidr %s, so another allocator "+
					"uses that space, and will give out ranges that nodes have grown into; choose space outside "+
					"kube-controller-manager's --cluster-cidr", own, n.Name, l.spaces[i].CIDR)
			}
			if wants(n, own.Addr().Is6()) {
				requests = append(requests, request{n.Name, own.Addr().Is6()})
			}
		}
	}
	if len(requests)+len(l.promised) > 0 {
		l.grant(c, requests, &out)
	}
	return out
}

func (out *outcome) report(n *cluster.Node, kind problem.Kind, format string, args ...any) {
	p := problem.New(kind, format, args...)
	p.Peer = n.Name
	out.problems = append(out.problems, p)
}

func (l *ledger) grant(c *task.Cluster, requests []request, out *outcome) {
	var unused netipx.IPSetBuilder
	for _, s := range l.spaces {
		unused.AddPrefix(s.CIDR)
	}
	for _, r := range c.Taken(l.settings) {
		unused.RemovePrefix(r)
	}
	free, _ := unused.IPSet() // it fails only for invalid prefixes, which the sources drop
	maps.DeleteFunc(l.promised, func(req request, r netip.Prefix) bool {
		return c.Nodes.Find(req.node) == nil || !free.ContainsPrefix(r)
	})
	for _, r := range l.promised {
		unused.RemovePrefix(r)
	}
	for _, req := range requests {
		if _, ok := l.promised[req]; !ok {
			l.promise(c.Nodes.Find(req.node), req, &unused, out)
		}
		if r, ok := l.promised[req]; ok {
			out.changes = append(out.changes, change{node: req.node, prefix: r})
		}
	}
}

// promise finds a range as large as the node's podCIDR, or as a space that is smaller than that.
func (l *ledger) promise(n *cluster.Node, req request, unused *netipx.IPSetBuilder, out *outcome) {
	if n.ListedRanges(req.v6) >= mostPerFamily {
		out.report(n, NoRoom, "node %s is running out of pod addresses, and has %d extra ranges, which is the most; "+
			"lower kubelet's maxPods, or list fewer and larger ranges", n.Name, mostPerFamily)
		return
	}
	own, _ := plan.RangeOfFamily(n.Ranges, req.v6)
	free, _ := unused.IPSet()
	var unknown netip.Prefix
	for i := range l.spaces {
		s := &l.spaces[i]
		if s.CIDR.Addr().Is6() != req.v6 {
			continue
		}
		r, found := s.Find(free, max(own.Bits(), s.CIDR.Bits()))
		if found && !plan.Within(r, n.Announcement.ClusterCIDRs) {
			unknown = s.CIDR
		} else if found {
			s.Advance(r)
			unused.RemovePrefix(r)
			l.promised[req] = r
			return
		}
	}
	if unknown.IsValid() {
		out.report(n, NoRoom, "node %s is running out of pod addresses, and its daemon does not know the free space "+
			"in --grow-cidr %s; give every daemon --cluster-cidr %[2]s", n.Name, unknown)
		return
	}
	out.report(n, NoRoom, "node %s is running out of pod addresses, and no /%d of its family is free in %v; add space "+
		"with another --grow-cidr (the chart's growCIDRs), and give it to the daemons as --cluster-cidr",
		n.Name, own.Bits(), l.cidrs())
}

func (l *ledger) cidrs() (cidrs []netip.Prefix) {
	for _, s := range l.spaces {
		cidrs = append(cidrs, s.CIDR)
	}
	return cidrs
}

// takeBack leaves alone a range from outside its own space, which a person has listed.
func (l *ledger) takeBack(c *task.Cluster, now time.Time, out *outcome) {
	spare := map[change]time.Time{}
	for _, n := range c.Nodes {
		for _, e := range n.ExtraRanges {
			offer := change{node: n.Name, prefix: e.Prefix, takeBack: true}
			if !offer.due(n) || !plan.Within(e.Prefix, l.cidrs()) {
				continue
			}
			since, known := l.spareSince[offer]
			if !known {
				since = now
			}
			spare[offer] = since
			if left := l.releaseAfter - now.Sub(since); left <= 0 {
				out.changes = append(out.changes, offer)
			} else if out.again == 0 || left < out.again {
				out.again = left
			}
		}
	}
	l.spareSince = spare
}
