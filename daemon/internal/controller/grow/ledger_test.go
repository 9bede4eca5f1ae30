package grow

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/cluster"
)

var growCIDRs = []netip.Prefix{netip.MustParsePrefix("10.245.0.0/22"), netip.MustParsePrefix("10.245.4.0/22")}

// stored is a Node as the API server holds it.
type stored struct {
	annotation string
	demand     cluster.Demand
}

func (s stored) node(i int) *cluster.Node {
	n := &cluster.Node{
		Name:         fmt.Sprint(i),
		Ranges:       []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(i), 0}), 24+i)},
		Announcement: &cluster.Announcement{ClusterCIDRs: growCIDRs, Demand: s.demand},
	}
	listed, _ := cluster.ParseExtraRanges(s.annotation)
	n.SetExtraRanges(listed)
	return n
}

// The controller sees the API late, its writes may be lost, and it is killed between any two steps.
func TestNoRangeIsGivenTwiceOrUnaskedWhereverTheControllerDies(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.steps", "80")
	granted := 0
	rapid.Check(t, func(t *rapid.T) {
		var api [3]stored
		var asked [3]int
		var l *ledger
		var seen *task.Cluster
		var pending []change
		now := time.Unix(0, 0)
		watch := func(*rapid.T) {
			seen = &task.Cluster{}
			for i, s := range api {
				seen.Nodes = append(seen.Nodes, s.node(i))
			}
		}
		restart := func(t *rapid.T) {
			l, pending = newLedger(growCIDRs, time.Minute, task.Settings{}), nil
			watch(t)
		}
		restart(t)
		t.Repeat(map[string]func(*rapid.T){
			"restart": restart, "watch": watch,
			"plan": func(*rapid.T) {
				now = now.Add(40 * time.Second)
				pending = l.plan(seen, now).changes
			},
			"write": func(t *rapid.T) {
				for _, c := range pending[:rapid.IntRange(0, len(pending)).Draw(t, "written")] {
					i := int(c.node[0] - '0')
					if !c.due(api[i].node(i)) {
						continue
					}
					annotation := c.applyTo(api[i].annotation)
					api[i].annotation = ""
					if annotation != nil {
						api[i].annotation = *annotation
					}
					granted++
				}
				pending = nil
			},
			"run short": func(t *rapid.T) {
				i := rapid.IntRange(0, 2).Draw(t, "node")
				api[i].demand = cluster.Demand{WantsIPv4: api[i].node(i).ListedRanges(false) + 1}
				asked[i] = max(asked[i], api[i].demand.WantsIPv4)
			},
			"run empty": func(t *rapid.T) {
				i := rapid.IntRange(0, 2).Draw(t, "node")
				api[i].demand = cluster.Demand{Spare: api[i].node(i).AllRanges()[1:]}
			},
			"": func(t *rapid.T) {
				var all []netip.Prefix
				for i, s := range api {
					extras := s.node(i).AllRanges()[1:]
					for _, r := range extras {
						if slices.ContainsFunc(all, r.Overlaps) || len(extras) > asked[i] || r.Bits() != 24+i {
							t.Fatalf("after asking for %v, the Nodes are %+v", asked, api)
						}
						all = append(all, r)
					}
				}
			},
		})
	})
	if granted < 500 {
		t.Errorf("only %d changes were written", granted)
	}
}
