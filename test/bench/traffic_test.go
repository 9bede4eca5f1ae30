//go:build bench

package bench

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
)

// A round takes turns among the subjects several times, so that all meet the same state of the machine.
const (
	turnsInRound = 5
	sampleTime   = 20 * time.Millisecond
)

func (r *run) traffic() {
	var paths []*path
	for _, w := range []workload{roundTrips, stream, crowdTrips, datagrams, connections} {
		for family := range families {
			if !r.wants(w.of(family)) {
				continue
			}
			if paths == nil {
				paths = r.paths()
			}
			r.Run(w.of(family).name, func(t *testing.T) { r.compare(t, paths, w, family) })
		}
	}
}

func (r *run) compare(t *testing.T, paths []*path, w workload, family int) {
	steps := make([]step, len(paths))
	for i, p := range paths {
		steps[i] = w.start(t, p, family)
	}
	time.Sleep(w.warmUp)
	var trials []func()
	for i, p := range paths {
		sample := func() float64 {
			rate, err := p.sample(steps[i])
			lab.Must(t, "measuring "+string(p.subject), err)
			if w.opens { // all nodes share one hash table, which would fill up
				for _, n := range p.nodes {
					lab.Must(t, "flushing conntrack", n.Netlink.ConntrackTableFlush(netlink.ConntrackTable))
				}
			}
			return rate
		}
		sample()
		if !w.opens && slices.Contains(withFastPath, p.subject) {
			lab.Eventually(t, "the fast path carries "+string(p.subject), func() error {
				before := fastlab.Forwarded(t, p.nodes...)
				sample()
				if slow := fastlab.Forwarded(t, p.nodes...) - before; slow > 0 {
					return fmt.Errorf("%d packets took the normal path", slow)
				}
				return nil
			})
		}
		var turns []float64
		trials = append(trials, func() {
			turns = append(turns, sample())
			if len(turns) == turnsInRound {
				r.add(w.of(family), p.subject, quantile(turns, 0.5))
				turns = nil
			}
		})
	}
	interleave(*rounds*turnsInRound, trials)
}

// sample repeats a step for a while, with one thread driving both ends, and
// returns the work done for each second of CPU.
func (p *path) sample(next step) (rate float64, err error) {
	err = p.client.Do(func() error {
		cpu, err := newMeter()
		if err != nil {
			return err
		}
		defer cpu.close()
		before, startErr := cpu.read(p.helpers)
		total, start := 0.0, time.Now()
		for time.Since(start) < sampleTime {
			for range 16 {
				work, err := next()
				if err != nil {
					return err
				}
				total += work
			}
		}
		after, err := cpu.read(p.helpers)
		rate = total / (after - before).Seconds()
		if p.byWallClock {
			rate = total / time.Since(start).Seconds()
		}
		return errors.Join(startErr, err)
	})
	return rate, err
}
