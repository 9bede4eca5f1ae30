package reconcile

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
)

// The pacing of every part.
const (
	// defaultGather lets a burst of the kernel's events cost one pass.
	defaultGather = 20 * time.Millisecond
	// After a pass, changed inputs gather for restFactor times as long as it took.
	restFactor       = 3
	costlyRestFactor = 50
	longestRest      = 100 * time.Millisecond
	// The back-off doubles from firstRetry to longestRetry.
	firstRetry   = 100 * time.Millisecond
	longestRetry = 4 * time.Second
	// longestRepairDelay caps the back-off for the kernel's events, since damage must be repaired within a second.
	longestRepairDelay = 500 * time.Millisecond
	// fullEvery finds damage that sent no event.
	fullEvery = time.Minute
	// stuckAfter is how long a pass may take before the daemon counts as dead.
	stuckAfter = 2 * time.Minute
)

// Runner runs one part. Its methods are safe for concurrent use, and do not block.
type Runner struct {
	// Synced opens after the part's first good pass.
	Synced *wake.Latch

	spec  Spec
	part  Part
	group *Group

	mu       sync.Mutex
	schedule schedule
	conflict conflict
	restEnds time.Time
	backOff  time.Duration
	// began is zero between passes.
	began  time.Time
	status status.Part
}

// Wake asks for a pass because an input changed. After an error, the pass waits for the end of the back-off.
func (r *Runner) Wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.schedule.add(light, r.restEnds)
}

// Hurry asks for a pass at once, because someone waits for it.
func (r *Runner) Hurry() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.schedule.add(urgent, time.Now())
}

// Disturbed asks for a pass because something near the part changed in the kernel or on disk.
func (r *Runner) Disturbed() { r.afterEvents(light, cmp.Or(r.spec.Gather, defaultGather)) }

// Damaged asks for a full pass, because another program may have changed what the part owns.
func (r *Runner) Damaged() { r.afterEvents(repair, defaultGather) }

func (r *Runner) afterEvents(kind passKind, gather time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delay := gather + r.conflict.pause()
	if r.status.State == status.PartFailing {
		delay = max(delay, min(r.backOff, longestRepairDelay))
	}
	r.schedule.add(kind, time.Now().Add(delay))
}

func (r *Runner) run(ctx context.Context) {
	for _, latch := range r.spec.After {
		select {
		case <-ctx.Done():
			return
		case <-latch.Opened():
		}
	}
	r.mu.Lock()
	r.schedule.add(repair, time.Now())
	r.mu.Unlock()
	for ctx.Err() == nil {
		r.mu.Lock()
		due, next := r.schedule.take(time.Now())
		r.mu.Unlock()
		if due == 0 {
			select {
			case <-ctx.Done():
			case <-r.schedule.changed:
			case <-time.After(next):
			}
			continue
		}
		if done := r.pass(ctx, due); done {
			return
		}
	}
}

func (r *Runner) pass(ctx context.Context, due passKind) (done bool) {
	r.mu.Lock()
	r.began = time.Now()
	wasWell := r.status.State == status.PartWell
	full := due&(repair|backstop) != 0 || r.status.State == status.PartFailing
	r.mu.Unlock()

	result, err := r.part.Sync(ctx, full)
	if ctx.Err() != nil {
		return true
	}
	problems := result.Problems
	if err != nil {
		problems = append(problems, problem.New(r.spec.Failure, "%v; trying again", err))
	}
	repaired := wasWell && !result.Planned && len(result.Wrote) > 0
	if repaired && due == backstop {
		slog.Info("repaired by the backstop comparison", "part", r.spec.Name, "what", result.Wrote)
	} else if repaired {
		slog.Info("repaired", "part", r.spec.Name, "what", result.Wrote)
	}

	r.mu.Lock()
	r.count(result, err != nil, repaired)
	r.planNext(result, err != nil, full)
	problems = append(problems, r.conflict.problems()...)
	r.mu.Unlock()

	r.group.problems.Set(problem.Source(r.spec.Name), problems...)
	if err == nil && !result.Waiting {
		r.Synced.Open()
	}
	if full {
		r.group.freeMemorySoon()
	}
	return err == nil && result.Done
}

// count needs mu.
func (r *Runner) count(result Result, failed, repaired bool) {
	r.status.Passes++
	r.status.Writes += uint64(result.Writes)
	if repaired {
		r.status.Repairs++
		r.conflict.record(result.Wrote)
	}
	switch {
	case failed:
		r.status.State = status.PartFailing
		r.status.Failures++
	case result.Waiting:
		r.status.State = status.PartWaiting
	default:
		r.status.State = status.PartWell
	}
}

// planNext needs mu.
func (r *Runner) planNext(result Result, failed, full bool) {
	now := time.Now()
	took := now.Sub(r.began)
	slog.Debug(r.spec.Name+" pass", "took", took, "full", full)
	r.began = time.Time{}
	r.restEnds = now.Add(min(restFactor*took, longestRest))
	if r.spec.LongestRest > 0 {
		r.restEnds = now.Add(min(costlyRestFactor*took, r.spec.LongestRest))
	}
	if failed || result.Retry {
		r.backOff = min(max(2*r.backOff, firstRetry), longestRetry)
		r.schedule.add(repair, now.Add(r.backOff))
	} else if full {
		r.backOff = 0
	}
	// Result.Retry is about one object, so changes to the other objects do not wait for it.
	if failed {
		r.restEnds = now.Add(r.backOff)
	}
	r.schedule.postpone(light, r.restEnds)
	if full {
		r.schedule.replace(backstop, now.Add(fullEvery))
	}
	if result.Again > 0 {
		r.schedule.add(timed, now.Add(result.Again))
	}
	if r.conflict.pause() > 0 {
		r.schedule.add(timed, now.Add(conflictGap)) // to see whether it has ended
	}
}
