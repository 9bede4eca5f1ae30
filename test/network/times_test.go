//go:build bench

package network

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// stopwatch prints times beside their targets.
type stopwatch struct {
	t     *testing.T
	table *tabwriter.Writer
}

func newStopwatch(t *testing.T) stopwatch {
	s := stopwatch{t, tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	fmt.Fprintln(s.table, "event\tmedian\tslowest\ttarget")
	t.Cleanup(func() { _ = s.table.Flush() })
	return s
}

func (s stopwatch) report(name string, target time.Duration, times []time.Duration) {
	slices.Sort(times)
	slowest := times[len(times)-1]
	fmt.Fprintf(s.table, "%s\t%d ms\t%d ms\t%s\n", name, times[len(times)/2].Milliseconds(), slowest.Milliseconds(),
		target)
	if slowest > target {
		s.t.Errorf("%s: %s, and the target is %s", name, slowest, target)
	}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

// The clock runs from before the damage until a listing of the kernel's state is right again.
func TestTimesOfRepairs(t *testing.T) {
	s, p := newStopwatch(t), newPatient(t)
	times := make([][]time.Duration, len(damages))
	for range 3 {
		for i, d := range damages {
			times[i] = append(times[i], timed(func() {
				p.damage(d.command)
				lab.Eventually(t, "it is mended", p.mended)
			}))
			time.Sleep(300 * time.Millisecond) // or the daemon slows its repairs
		}
	}
	for i, d := range damages {
		s.report(d.name, time.Second, times[i])
	}
}

func TestTimesOfMembership(t *testing.T) {
	s := newStopwatch(t)
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	pods := c.AddPods()
	var joins, leaves []time.Duration
	for range 5 {
		n := c.AddNode(c.Far)
		c.StartDaemon(n)
		testkit.WaitProblem(t, n, "has no Node")
		joins = append(joins, timed(func() {
			c.API.AddNode(n.Name, n.Addrs, n.Ranges)
			n.WaitReady()
			pod := n.AddPod("pod")
			for _, addr := range pod.Addrs {
				lab.Eventually(t, "its pod answers", func() error {
					return pods[0].ReachUntranslated(addr, 100*time.Millisecond)
				})
			}
		}))
		leaves = append(leaves, timed(func() {
			c.API.Delete(nodes + n.Name)
			for _, other := range c.Nodes[:3] {
				testkit.WaitRoutes(t, other.Host, "", n.Ranges...)
			}
		}))
	}
	var moves []time.Duration
	for i := range 3 {
		moves = append(moves, timed(func() {
			move(c, c.Nodes[2], byte(80+i))
			lab.Eventually(t, "its pod answers", func() error {
				return pods[0].ReachUntranslated(pods[2].Addrs[0], 100*time.Millisecond)
			})
		}))
		time.Sleep(time.Second)
	}
	s.report("a node's address changes, until its pod answers", 5*time.Second, moves)
	s.report("a Node is created, until its first pod answers", time.Second, joins)
	s.report("a Node is deleted, until its routes are gone", time.Second, leaves)
}

func TestTimesOfProbing(t *testing.T) {
	s := newStopwatch(t)
	var direct, fallback, back []time.Duration
	for range 3 {
		c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack))
		direct = append(direct, timed(func() { waitDirect(t, c.Start()) }))
		pods := c.AddPods()
		allow := testkit.DropPodAddresses(t, c.Near.Host)
		fallback = append(fallback, timed(func() { testkit.WaitPromises(t, pods[:2]) }))
		allow()
		back = append(back, timed(func() { waitDirect(t, c) }))
	}
	s.report("daemons start, until peers are direct", 2*time.Second, direct)
	s.report("the LAN drops pod addresses, until traffic passes", 10*time.Second, fallback)
	s.report("the LAN allows them, until peers are direct", 10*time.Second, back)
}

// Nobody answers here, which is the dearest case: each probe also asks for a neighbour.
func TestTimesAllowForAFixedProbeBudget(t *testing.T) {
	const peers, window, budget = 5000, 20 * time.Second, 200
	site := lab.NewSite(t, lab.IPv4)
	n := lab.NewNode(t, "node1", site.Near, lab.Prefixes("172.16.0.1/16"), lab.Prefixes("10.244.1.0/24"))
	site.Nodes = []*lab.Node{n}
	for i := range peers {
		site.Nodes = append(site.Nodes, &lab.Node{
			Host:   &lab.Host{Name: fmt.Sprint("peer", i)},
			Addrs:  []netip.Addr{netip.AddrFrom4([4]byte{172, 16, byte(1 + i/250), byte(1 + i%250)})},
			Ranges: lab.Prefixes(fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)),
		})
	}
	testkit.NewFileCluster(t, site).StartDaemon(n)
	n.WaitReady()
	time.Sleep(5 * time.Second)
	before := n.Link(uplink).Attrs().Statistics.TxPackets
	time.Sleep(window)
	rate := float64(n.Link(uplink).Attrs().Statistics.TxPackets-before) / window.Seconds()
	fmt.Printf("%d silent peers on one link: %.0f packets a second (budget %d)\n", peers, rate, budget)
	if rate > budget || rate == 0 {
		t.Errorf("the rate is %.0f packets a second", rate)
	}
}

func TestTimesOfKeyRotation(t *testing.T) {
	s := newStopwatch(t)
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.IPv4)).Start(encrypt)
	pods := c.AddPods()
	testkit.WaitPromises(t, pods)
	var gaps []time.Duration
	for range 10 {
		time.Sleep(time.Second)
		gaps = append(gaps, timed(func() {
			_, err := testkit.AskDaemon(c.Nodes[0], http.MethodPost, "/v1/rotate-key")
			lab.Must(t, "rotating", err)
			for _, peer := range pods[1:] {
				lab.Eventually(t, "traffic passes", func() error {
					_, err := pods[0].Reach(lab.UDP, echo(peer.Addrs[0]), 20*time.Millisecond)
					return err
				})
			}
		}))
	}
	s.report("a key is replaced, until traffic passes", time.Second, gaps)
}
