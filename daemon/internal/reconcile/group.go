package reconcile

import (
	"cmp"
	"context"
	"runtime/debug"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
)

// freeMemoryAfter lets the work that follows a full pass finish first.
const freeMemoryAfter = time.Second

// Group is all parts of a process. Add them, then call Run.
type Group struct {
	problems   *problem.List
	runners    []*Runner
	freeMemory *time.Timer
}

// NewGroup returns a group whose parts report to a list.
func NewGroup(problems *problem.List) *Group {
	return &Group{problems: problems, freeMemory: time.AfterFunc(fullEvery, debug.FreeOSMemory)}
}

// Add registers a part, and returns the runner by which it is woken.
func (g *Group) Add(spec Spec, part Part) *Runner {
	r := &Runner{
		Synced: cmp.Or(spec.Synced, wake.NewLatch()), spec: spec, part: part, group: g, schedule: newSchedule(),
		status: status.Part{Name: spec.Name, State: status.PartWaiting},
	}
	g.runners = append(g.runners, r)
	return r
}

// Run runs the parts until ctx ends, and waits for the passes that are under way.
func (g *Group) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, r := range g.runners {
		running.Go(func() { r.run(ctx) })
	}
	running.Wait()
	<-ctx.Done()
	g.freeMemory.Stop()
}

// Status returns the health and the counts of each part.
func (g *Group) Status() []status.Part {
	parts := make([]status.Part, len(g.runners))
	for i, r := range g.runners {
		r.mu.Lock()
		parts[i] = r.status
		if !r.began.IsZero() && time.Since(r.began) > stuckAfter {
			parts[i].State = status.PartStuck
		}
		r.mu.Unlock()
	}
	return parts
}

// freeMemorySoon returns a full pass's garbage, which an idle process would keep for minutes.
func (g *Group) freeMemorySoon() { g.freeMemory.Reset(freeMemoryAfter) }
