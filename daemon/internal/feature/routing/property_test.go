package routing

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/plan/plantest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	os.Exit(m.Run())
}

// drawNode draws from a small space, so that ranges and addresses collide.
func drawNode(t *rapid.T, name string) *cluster.Node {
	second := rapid.SampledFrom([]int{244, 244, 244, 100}).Draw(t, "second")
	r := netip.MustParsePrefix(fmt.Sprintf("10.%d.%d.0/%d", second, rapid.IntRange(0, 15).Draw(t, "third"),
		rapid.SampledFrom([]int{24, 24, 24, 25, 22}).Draw(t, "bits")))
	ip := fmt.Sprint(rapid.SampledFrom([]string{"192.168.1.", "192.168.2.", "192.168.2.", "10.244.7."}).
		Draw(t, "subnet"), rapid.IntRange(10, 20).Draw(t, "host"))
	n := plantest.Node(name, rapid.Int64Range(0, 3).Draw(t, "created"), ip, r.Masked().String(),
		rapid.Bool().Draw(t, "serves"))
	n.FromFile = rapid.Bool().Draw(t, "from a file")
	n.Inherited = &cluster.Inherited{}
	for _, text := range rapid.SliceOfNDistinct(inheritable, 0, 2, rapid.ID).Draw(t, "inherited") {
		n.Inherited.Ranges = append(n.Inherited.Ranges, netip.MustParsePrefix(text))
	}
	return n
}

// inheritable lie inside this node's range, inside others, around others and apart from all.
var inheritable = rapid.SampledFrom([]string{
	"10.244.1.0/26", "10.244.1.77/32", "10.244.2.64/26", "10.244.9.5/32", "10.244.4.0/23", "10.244.99.0/26",
})

// The daemon plans only the nodes that changed, unless the feed says that the change is broad.
func TestPlanningOnlyWhatChangedEqualsPlanningAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		own := plantest.Self()
		in, nodes := plantest.Input(own), map[string]*cluster.Node{"self": own}
		feed := cluster.NewFeed()
		feed.Replace([]*cluster.Node{own}, cluster.Services{})
		in.View, _ = feed.Drain(nil)
		local, peers := in.Local(), map[string]*plan.Peer{}
		for range 12 {
			name := fmt.Sprint("peer", rapid.IntRange(0, 5).Draw(t, "peer"))
			if nodes[name] = drawNode(t, name); rapid.IntRange(0, 4).Draw(t, "delete") == 0 {
				delete(nodes, name)
			}
			feed.SetNode(name, nodes[name])
			fresh := plantest.Input(append([]*cluster.Node{own}, others(nodes)...)...)
			want := map[string]*plan.Peer{}
			for _, n := range others(nodes) {
				want[n.Name] = fresh.Peer(fresh.Local(), n)
			}
			_, changes := feed.Drain(in.View)
			dirty := changes.Nodes
			if changes.Broad || in.Lends(changes.Inherited) {
				local, dirty = in.Local(), []string{"peer0", "peer1", "peer2", "peer3", "peer4", "peer5"}
			}
			for _, name := range dirty {
				if delete(peers, name); nodes[name] != nil {
					peers[name] = in.Peer(local, in.View.Node(name))
				}
			}
			if !reflect.DeepEqual(peers, want) || !reflect.DeepEqual(local, fresh.Local()) {
				t.Fatalf("after a change to %s (broad: %v) the plans differ", name, changes.Broad)
			}
			checkNoClash(t, in, local, peers)
		}
	})
}

func others(nodes map[string]*cluster.Node) (list []*cluster.Node) {
	for name, n := range nodes {
		if name != "self" {
			list = append(list, n)
		}
	}
	return list
}

// checkNoClash holds that no two nodes claim one route or tunnel entry, and
// that no two nodes admit pods to overlapping ranges.
func checkNoClash(t *rapid.T, in *plan.Input, local *plan.Local, peers map[string]*plan.Peer) {
	claims := map[string]string{}
	claim := func(name string, s route.State) {
		var keys []string
		for _, r := range s.Routes {
			keys = append(keys, r.String())
		}
		for _, n := range s.Neighbours {
			keys = append(keys, n.String())
		}
		for _, key := range keys {
			if claims[key] != "" {
				t.Fatalf("%s and %s both claim the %s", claims[key], name, key)
			}
			claims[key] = name
		}
	}
	wanted := wantedRoutes{in, local, route.Links{Uplink: 2, Tunnel: 3}}
	claim("self", wanted.ofNode(nil))
	claim("self", wanted.ofDetours())
	for name, p := range peers {
		claim(name, wanted.ofPeer(p))
	}
	var open []netip.Prefix
	for n := range in.View.Nodes() {
		if r := n.Ranges[0]; in.Check(n, r) == nil {
			if slices.ContainsFunc(open, r.Overlaps) || r.Overlaps(in.ServiceCIDRs[0]) {
				t.Fatalf("%s admits pods to %s, beside %v", n.Name, r, open)
			}
			open = append(open, r)
		}
	}
}
