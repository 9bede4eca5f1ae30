//go:build bench

package balancer

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
)

func report(t *testing.T, what string, took []time.Duration, target time.Duration) {
	slices.Sort(took)
	slowest := took[len(took)-1]
	fmt.Printf("%s: median %s, slowest %s of %d; target %s\n", what, took[len(took)/2].Round(time.Millisecond),
		slowest.Round(time.Millisecond), len(took), target)
	if slowest > target {
		t.Errorf("%s took %s, and must take at most %s", what, slowest, target)
	}
}

func TestTimesOfFailoverOnTheLAN(t *testing.T) {
	l := newLAN(t, false)
	// so that no try goes to the lost node's pod
	l.API.Patch(services+"/web", `{"spec":{"externalTrafficPolicy":"Local"}}`)
	var took []time.Duration
	for _, addr := range []string{web4, web6, web4, web6, web4, web6} {
		time.Sleep(3 * time.Second)
		lost := l.holder(addr, l.Nodes, nil)
		waitServed(t, l.client, addr)
		plug := l.unplug(lost)
		began := time.Now()
		for time.Since(began) < lab.Patience {
			if _, err := l.client.Reach(lab.TCP, echo(addr), 50*time.Millisecond); err == nil {
				break
			}
		}
		took = append(took, time.Since(began))
		plug()
	}
	report(t, "the holder is lost, until a client is served", took, 3*time.Second)
}

func TestTimesOfWithdrawalByBGP(t *testing.T) {
	r := newRouted(t)
	timed := func(change, undo func()) (took []time.Duration) {
		for range 5 {
			began := time.Now()
			change()
			r.bird.waitVia(routed4+"/32", "node2")
			took = append(took, time.Since(began))
			undo()
			r.bird.waitVia(routed4+"/32", "node1", "node2")
		}
		return took
	}
	report(t, "a node is excluded, until the router has dropped it",
		timed(func() { r.exclude(r.Nodes[0], `""`) }, func() { r.exclude(r.Nodes[0], "null") }), time.Second)
	report(t, "its last local endpoint goes, until the router has dropped it",
		timed(func() { r.back("web", r.pods[1]) }, func() { r.back("web", r.pods[:2]...) }), time.Second)
}
