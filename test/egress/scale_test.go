//go:build bench

package egress

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// addPeer registers a Node behind the router, on which nothing runs.
func addPeer(api *testkit.APIServer, i int) error {
	podRange := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(128 + i>>8), byte(i), 0}), 24)
	node := testkit.NodeObject(fmt.Sprintf("worker-%05d", i),
		[]netip.Addr{netip.AddrFrom4([4]byte{172, 16, byte(i / 250), byte(1 + i%250)})}, []netip.Prefix{podRange})
	node.Annotations = map[string]string{
		owned.NodeAnnotation: fmt.Sprintf(`{"version":1,"ranges":[%q],"egress":{}}`, podRange),
	}
	object, _ := json.Marshal(node)
	_, err := api.Request(http.MethodPost, "/api/v1/nodes", "application/json", string(object))
	return err
}

// The node is the holder, which has the most to do.
func TestTimesInALargeCluster(t *testing.T) {
	const nodes, rounds, apart = 5000, 20, time.Second
	w := newWorld(t, lab.IPv4, ranges)
	n := w.Nodes[0]
	var group errgroup.Group
	group.SetLimit(8)
	for i := range nodes {
		group.Go(func() error { return addPeer(w.API, i) })
	}
	lab.Must(t, "creating Nodes", group.Wait())
	w.StartDaemon(n, w.flags...)
	n.WaitConflist()

	next := nodes
	cost := func(change func()) time.Duration {
		time.Sleep(5 * apart)
		var costs []time.Duration
		for range rounds {
			before := testkit.UsageOf(t, n.Daemon).CPU
			change()
			time.Sleep(apart)
			costs = append(costs, testkit.UsageOf(t, n.Daemon).CPU-before)
		}
		slices.Sort(costs)
		return costs[rounds/2]
	}
	measure := func(state string) {
		idle := cost(func() {})
		join := cost(func() {
			lab.Must(t, "creating a Node", addPeer(w.API, next))
			next++
		})
		pod := cost(func() { n.AddPod("shop/more") })
		t.Logf("CPU time %s: %s for an idle second, and beyond that %s for a new Node and %s for a new pod; %.0f MiB",
			state, idle, join-idle, pod-idle, testkit.UsageOf(t, n.Daemon).Anonymous)
	}
	measure("with no annotation")
	w.annotate("shop", shop4)
	w.waitLeaves(shop4, n.AddPod("shop/first"))
	measure("with an annotation")
}

// With no range the plugin does not ask the daemon, so the two releases differ only in their own work.
func TestTimesOfADD(t *testing.T) {
	const rounds, target = 60, 1.15
	w := newWorld(t, lab.IPv4)
	release, off, on := w.Nodes[0], w.Nodes[1], w.Nodes[2]
	w.StartDaemon(off)
	off.WaitConflist() // before any Node says that the feature is on
	w.startRelease(release)
	w.StartDaemon(on, ranges)
	w.annotate("shop", shop4)
	on.WaitReady()
	times := map[string][]time.Duration{}
	for range rounds {
		for name, pod := range map[string]*lab.Pod{
			"release": release.NewPod("a"), "off": off.NewPod("a"), "on": on.NewPod("a"), "annotated": on.NewPod("shop/a"),
		} {
			lab.Must(t, "adding a pod", pod.Add())
			times[name] = append(times[name], pod.Took)
		}
	}
	ratio := func(name string) float64 {
		return slices.Sorted(slices.Values(times[name]))[rounds/2].Seconds() /
			slices.Sorted(slices.Values(times["release"]))[rounds/2].Seconds()
	}
	t.Logf("ADD, as a multiple of the last release's: %.2f with no range, %.2f with one, %.2f with an annotation",
		ratio("off"), ratio("on"), ratio("annotated"))
	if ratio("off") > target {
		t.Errorf("with no range it must be no slower, which is at most %.2f with noise", target)
	}
	_ = off.Daemon.Stop(syscall.SIGTERM)
	off.AddPod("without-a-daemon")
}
