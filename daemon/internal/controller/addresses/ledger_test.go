package addresses

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/services"
)

func poolOf(t rapid.TB, text string, nodes ...*cluster.Node) pool {
	var ranges balancer.Ranges
	if err := ranges.Set(text); err != nil {
		t.Fatal(err)
	}
	return newPool(ranges, &task.Cluster{Nodes: nodes}, task.Settings{})
}

func TestSubnetsOwnAndBroadcastAddressesAreNeverOffered(t *testing.T) {
	n := &cluster.Node{Announcement: &cluster.Announcement{BalancerSubnets: []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/25"), netip.MustParsePrefix("10.0.0.128/25"),
		netip.MustParsePrefix("fd00::/64"),
	}}}
	p := poolOf(t, "10.0.0.126-10.0.0.129,fd00::/127", n)
	got := fmt.Sprint(slices.Collect(p.offers(false)), slices.Collect(p.offers(true)))
	if want := "[10.0.0.126 10.0.0.129] [fd00::1]"; got != want {
		t.Errorf("the offers are %s, want %s", got, want)
	}
}

// The controller sees the API late, its writes may be lost or refused, and another takes over at any step.
func TestNoAddressIsGivenTwiceWhereverTheControllerDies(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.steps", "80")
	written := 0
	rapid.Check(t, func(t *rapid.T) {
		p, api, versions := poolOf(t, "10.0.0.1-10.0.0.3"), map[string]service{}, 0
		var l ledger
		var seen []*service
		var pending []change
		store := func(s service) {
			versions++
			s.version = fmt.Sprint(versions)
			api[s.Name] = s
		}
		watch := func(*rapid.T) {
			seen = nil
			for _, s := range api {
				seen = append(seen, &s)
			}
		}
		name := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		t.Repeat(map[string]func(*rapid.T){
			"watch": watch,
			"take over": func(t *rapid.T) {
				l, pending = ledger{}, nil
				watch(t)
			},
			"create or ask": func(t *rapid.T) {
				ref := services.Ref{Name: name.Draw(t, "name")}
				s, exists := api[ref.Name]
				if !exists {
					s = service{Ref: ref, uid: fmt.Sprint(versions), created: int64(versions), families: []bool{false}}
				}
				s.wants = nil
				if last := rapid.ByteRange(0, 4).Draw(t, "wish"); last > 0 {
					s.wants = []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, last})}
				}
				store(s)
			},
			"delete": func(t *rapid.T) { delete(api, name.Draw(t, "name")) },
			"plan":   func(*rapid.T) { pending, _ = l.plan(seen, p, time.Now()) },
			"write": func(t *rapid.T) {
				for _, c := range pending {
					if s := api[c.service.Name]; s.version == c.service.version && rapid.Bool().Draw(t, "arrives") {
						s.has = c.addrs
						store(s)
						written++
					}
				}
			},
			"": func(t *rapid.T) {
				var all []netip.Addr
				for _, s := range api {
					if len(s.has) > 0 && (slices.Contains(all, s.has[0]) || !p.usable.Contains(s.has[0])) {
						t.Fatalf("the Services are %+v", api)
					}
					all = append(all, s.has...)
				}
			},
		})
	})
	if written < 500 {
		t.Errorf("only %d changes were written", written)
	}
}
