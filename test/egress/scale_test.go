//go:build bench

package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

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

// Each namespace has an address of its own, and half of them move at once.
func TestTimesWithManyAddresses(t *testing.T) {
	const namespaces, target = 100, 3 * time.Second
	w := newWorld(t, lab.IPv4, "--egress-cidr=192.168.1.100-199")
	w.Start(w.flags...)
	address := func(i int) string { return fmt.Sprint("192.168.1.", 100+i) }
	echo := netip.AddrPortFrom(w.OutsideAddrs[0], lab.EchoPort)
	var pods []*lab.Pod
	for i := range namespaces {
		w.annotate(fmt.Sprint("team", i), address(i))
		pods = append(pods, w.Nodes[2].AddPod(fmt.Sprint("team", i, "/pod")))
	}
	for i, pod := range pods {
		w.waitSeenBy(pod, echo, address(i))
	}
	began := time.Now()
	w.unplug(w.holder(address(0), w.Nodes...))
	for i, pod := range pods {
		lab.Eventually(t, pod.Name+" has a new connection", func() error {
			seen, err := pod.Reach(lab.UDP, echo, 50*time.Millisecond)
			if err == nil && seen.String() != address(i) {
				t.Fatalf("the pod with %s is seen as %s", address(i), seen)
			}
			return err
		})
	}
	took := time.Since(began)
	t.Logf("until each of %d addresses has a new connection: %s", namespaces, took)
	if took > target {
		t.Errorf("the target is %s", target)
	}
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
			"release": release.NewPod("a"), "off": off.NewPod("a"),
			"on": on.NewPod("a"), "annotated": on.NewPod("shop/a"),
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
}
