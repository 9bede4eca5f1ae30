package bgp

import (
	"net/netip"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
)

func TestNodeYieldsOnlyToANodeInBetterHealth(t *testing.T) {
	anywhere, onlyHere := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	const noAnswer = election.Broken + 1
	for name, c := range map[string]struct {
		own, other         election.Health
		after              time.Duration
		withdrawn, demoted bool
	}{
		"stale alone":                     {election.Stale, election.Healthy, 40 * time.Second, true, true},
		"stale a moment before the other": {election.Stale, election.Healthy, 20 * time.Second, false, false},
		"all stale":                       {election.Stale, election.Stale, time.Hour, false, false},
		"stale, and nobody answers":       {election.Stale, noAnswer, 40 * time.Second, false, true},
		"broken alone":                    {election.Broken, election.Healthy, 12 * time.Second, true, true},
		"one failed write":                {election.Broken, election.Healthy, 4 * time.Second, false, false},
		"all broken":                      {election.Broken, election.Broken, time.Hour, false, true},
		"cordoned alone":                  {election.Draining, election.Healthy, 2 * time.Second, true, true},
		"all cordoned":                    {election.Draining, election.Draining, time.Hour, false, true},
	} {
		view := balancer.View{
			Self: "a", Members: []balancer.Member{{Name: "a"}, {Name: "b"}},
			Addresses: map[netip.Addr]*balancer.Address{anywhere: {}, onlyHere: {Local: true, Nodes: []string{"a"}}},
		}
		var y yielding
		now := time.Unix(1e9, 0)
		y.update(&view, nil, now)
		view.Health = c.own
		for range c.after / askEvery {
			now = now.Add(askEvery)
			answers := map[string]election.Health{}
			for _, m := range y.whomToAsk(&view, now) {
				if c.other != noAnswer {
					answers[m.Name] = c.other
				}
			}
			y.update(&view, answers, now)
		}
		if y.withdraws(&view, anywhere, now) != c.withdrawn || (y.demotion > 0) != c.demoted {
			t.Errorf("%s: the state is %+v", name, y)
		}
		if y.withdraws(&view, onlyHere, now) {
			t.Errorf("%s: an address that no other node can serve is withdrawn", name)
		}
		view.Health = election.Healthy
		y.update(&view, nil, now)
		if y.withdraws(&view, anywhere, now) || y.demotion > 0 {
			t.Errorf("%s: the node is healthy again, and the state is %+v", name, y)
		}
	}
}
