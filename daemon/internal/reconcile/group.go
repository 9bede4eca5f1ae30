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

// Group is all parts of a process. It is safe for concurrent use.
type Group struct {
	problems   *problem.List
	freeMemory *time.Timer

	mu      sync.Mutex
	runners []*Runner
	// start is set while Run runs.
	start func(*Runner)
}

// NewGroup returns a group whose parts report to a list.
func NewGroup(problems *problem.List) *Group {
	return &Group{problems: problems, freeMemory: time.AfterFunc(fullEvery, debug.FreeOSMemory)}
}

// Add registers a part, and returns the runner by which it is woken. While the group runs, the part starts at once.
func (g *Group) Add(spec Spec, part Part) *Runner {
	r := &Runner{
		Synced: cmp.Or(spec.Synced, wake.NewLatch()), spec: spec, part: part, group: g, schedule: newSchedule(),
		status: status.Part{Name: spec.Name, State: status.PartWaiting},
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.runners = append(g.runners, r)
	if g.start != nil {
		g.start(r)
	}
	return r
}

// Run runs the parts until ctx ends, and waits for the passes that are under way.
func (g *Group) Run(ctx context.Context) {
	var running sync.WaitGroup
	g.mu.Lock()
	g.start = func(r *Runner) { running.Go(func() { r.run(ctx) }) }
	for _, r := range g.runners {
		g.start(r)
	}
	g.mu.Unlock()

	<-ctx.Done()
	g.mu.Lock()
	g.start = nil
	g.mu.Unlock()
	running.Wait()
	g.freeMemory.Stop()
}

// Status returns the health and the counts of each part.
func (g *Group) Status() []status.Part {
	g.mu.Lock()
	defer g.mu.Unlock()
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
