package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// leg is the two ends of a probe.
type leg struct{ from, to trial.End }

var (
	podToPod  = leg{trial.Pod, trial.Pod}
	podToNode = leg{trial.Pod, trial.Node}
	nodeToPod = leg{trial.Node, trial.Pod}
	// promised are the legs that must pass.
	promised = []leg{podToPod, podToNode, nodeToPod}

	// These two only tell causes apart: the pods' path with no forwarding, and the network below it.
	gateways = leg{trial.Gateway, trial.Gateway}
	uplinks  = leg{trial.Node, trial.Node}
)

// way is from one member to another, in one family.
type way struct {
	from, to *member
	v6       bool
	probes   map[leg]Probe
	// route is the kernel's to the other pod.
	route session.Route
}

func (w *way) failed() (probes []Probe) {
	for _, l := range promised {
		if p, made := w.probes[l]; made && !p.passed() {
			probes = append(probes, p)
		}
	}
	return probes
}

type group struct {
	Check
	names    []string
	members  []*member
	ways     []*way
	pairs    []Pair
	findings []Finding
}

func newGroup(c Check, names []string) *group {
	g := &group{Check: c, names: names}
	for _, name := range names {
		g.members = append(g.members, &member{name: name})
	}
	return g
}

func (g *group) each(do func(*member)) {
	var running sync.WaitGroup
	for _, m := range g.members {
		running.Go(func() { do(m) })
	}
	running.Wait()
}

func (g *group) run(ctx context.Context) {
	g.each(func(m *member) { m.join(ctx, g) })
	for _, from := range g.members {
		for _, to := range g.members {
			if from.out == nil && to.out == nil {
				g.addWays(from, to)
			}
		}
	}
	g.each(func(m *member) {
		if m.out != nil {
			return
		}
		if err := g.send(ctx, m); err != nil {
			m.lose(err)
			return
		}
		g.findPodsWithoutLease(ctx, m)
	})
	g.tryNodePort(ctx)
	g.each(func(m *member) {
		if m.session != nil {
			m.session.Close()
		}
	})
	g.each(func(m *member) {
		if m.out == nil {
			g.tryRealPod(ctx, m)
		}
	})
	g.judge()
}

func (g *group) addWays(from, to *member) {
	before := len(g.ways)
	for _, v6 := range []bool{false, true} {
		if from.site.Listener(trial.Pod, v6).IsValid() && to.site.Listener(trial.Pod, v6).IsValid() {
			g.ways = append(g.ways, &way{from: from, to: to, v6: v6, probes: map[leg]Probe{}})
		}
	}
	if len(g.ways) == before {
		g.findings = append(g.findings, (&way{from: from, to: to}).between(NoPath,
			fmt.Sprintf("The pods of %s and %s have no address family in common.", from.name, to.name),
			"Give all Nodes pod ranges of the same families."))
	}
}

// send makes all probes that start on a member.
func (g *group) send(ctx context.Context, m *member) (err error) {
	var probes []trial.Probe
	var record []func(trial.Result)
	for _, w := range g.ways {
		if w.from != m {
			continue
		}
		w.route, err = session.Lookup.Call(ctx, m.session, w.to.site.Listener(trial.Pod, w.v6).Addr())
		if err != nil {
			return err
		}
		legs := []leg{podToNode, nodeToPod}
		if w.to != m {
			legs = append(legs, podToPod, gateways, uplinks)
		}
		for _, l := range legs {
			to, size := w.to.site.Listener(l.to, w.v6), min(m.status.MTU, w.to.status.MTU)
			if l == uplinks { // the tunnel runs over IPv4 where it can, whatever it carries
				to = cmp.Or(w.to.site.Listener(trial.Node, false), w.to.site.Listener(trial.Node, true))
			}
			if !slices.Contains(promised, l) {
				size = trial.SmallPing
			}
			if to.IsValid() {
				probes = append(probes, trial.Probe{From: l.from, To: to, Size: size, Timeout: g.Timeout})
				record = append(record, func(r trial.Result) { w.probes[l] = Probe{l.from, l.to, to, size, r} })
			}
		}
	}
	results, err := session.Send.Call(ctx, m.session, probes)
	if err != nil {
		return err
	}
	m.probes = len(results)
	if m.probes != len(probes) {
		return fmt.Errorf("%s answered %d probes with %d results", m.name, len(probes), m.probes)
	}
	for i, result := range results {
		record[i](result)
	}
	return nil
}

func (g *group) judge() {
	for _, w := range g.ways {
		if w.from.out != nil || w.to.out != nil {
			continue
		}
		// The families of a pair follow each other.
		if last := len(g.pairs) - 1; last < 0 || g.pairs[last].From != w.from.name || g.pairs[last].To != w.to.name {
			_, r := w.from.pathTo(w.to, w.v6)
			g.pairs = append(g.pairs, Pair{From: w.from.name, To: w.to.name, Path: r.Path})
		}
		if failed := w.failed(); len(failed) > 0 {
			pair, finding := &g.pairs[len(g.pairs)-1], g.diagnose(w)
			pair.Cause = cmp.Or(pair.Cause, finding.Cause)
			pair.Failed = append(pair.Failed, failed...)
			g.findings = append(g.findings, finding)
		}
	}
}

func (g *group) reverse(w *way) *way {
	return g.ways[slices.IndexFunc(g.ways, func(r *way) bool {
		return r.from == w.to && r.to == w.from && r.v6 == w.v6
	})]
}
