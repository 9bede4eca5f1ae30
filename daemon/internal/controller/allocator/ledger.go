package allocator

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/controller/space"
	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// NoFreePodRange is the problem of a Node for which no range is left.
const NoFreePodRange problem.Kind = "NoFreePodRange"

// ledger decides which ranges each Node gets. It touches nothing.
type ledger struct {
	pools []pool
	// reserved are the service ranges from the command line.
	reserved []netip.Prefix
	// promised holds a Node's ranges until the watch shows them on it. A write
	// that failed may still have happened, so a failure does not free them.
	promised map[string][]netip.Prefix
}

// pool is a cluster CIDR that is cut into ranges of one size.
type pool struct {
	space.Space
	bits int
}

// grant is the ranges to write to one Node, in the order of the pools.
type grant struct {
	node   string
	ranges []netip.Prefix
}

// plan returns ranges for the Nodes that have none, the oldest first, and a problem for each that must wait.
func (l *ledger) plan(view *task.Cluster) (grants []grant, starved []problem.Problem) {
	waiting := slices.DeleteFunc(slices.Clone(view.Nodes), func(n *cluster.Node) bool { return len(n.Ranges) > 0 })
	slices.SortFunc(waiting, cluster.CompareAge)
	if len(waiting) == 0 {
		clear(l.promised)
		return nil, nil
	}
	unused := l.unused(view)
	free := build(unused)
	maps.DeleteFunc(l.promised, func(name string, ranges []netip.Prefix) bool {
		n := view.Nodes.Find(name)
		return n == nil || len(n.Ranges) > 0 ||
			slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return !free.ContainsPrefix(r) })
	})
	for _, ranges := range l.promised {
		for _, r := range ranges {
			unused.RemovePrefix(r)
		}
	}
	for _, n := range waiting {
		if l.promised[n.Name] == nil {
			full := l.promise(n.Name, unused)
			if full != nil {
				p := problem.New(NoFreePodRange, "node %s has no pod range: no /%d of %s is free of other nodes' "+
					"ranges, service ranges and node addresses; widen the allocator's --cluster-cidr, or delete "+
					"Nodes that are gone", n.Name, full.bits, full.CIDR)
				p.Peer = n.Name
				starved = append(starved, p)
				continue
			}
		}
		grants = append(grants, grant{n.Name, l.promised[n.Name]})
	}
	return grants, starved
}

// promise takes a range from every pool, or takes none and returns the pool
// that is full. A Node's ranges cannot be added to later.
func (l *ledger) promise(node string, unused *netipx.IPSetBuilder) (full *pool) {
	free := build(unused)
	ranges := make([]netip.Prefix, len(l.pools))
	for i := range l.pools {
		var ok bool
		if ranges[i], ok = l.pools[i].Find(free, l.pools[i].bits); !ok {
			return &l.pools[i]
		}
	}
	for i, r := range ranges {
		unused.RemovePrefix(r)
		l.pools[i].Advance(r)
	}
	l.promised[node] = ranges
	return nil
}

// unused returns the pools less all that the cluster uses.
func (l *ledger) unused(view *task.Cluster) *netipx.IPSetBuilder {
	var set netipx.IPSetBuilder
	for _, p := range l.pools {
		set.AddPrefix(p.CIDR)
	}
	for _, r := range view.Taken(task.Settings{ServiceCIDRs: l.reserved}) {
		set.RemovePrefix(r)
	}
	return &set
}

func build(builder *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := builder.IPSet() // it fails only for invalid prefixes, which the sources drop
	return set
}
