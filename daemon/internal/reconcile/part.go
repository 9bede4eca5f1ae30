// Package reconcile runs the daemon's parts, each in a goroutine of its own. It
// alone paces them, backs off, compares in full now and then, counts repairs, and
// turns an error into a problem and a health state. It touches nothing itself.
package reconcile

import (
	"context"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
)

// Part keeps one concern of the node as it should be.
type Part interface {
	// Sync makes the node match what is wanted now. With full, it compares
	// everything with the kernel; without, it may trust what it last wrote.
	// Calls never overlap. The first is full, and so is each after an error.
	Sync(ctx context.Context, full bool) (Result, error)
}

// Func is a Part that needs no state of its own.
type Func func(ctx context.Context, full bool) (Result, error)

// Sync calls the function.
func (f Func) Sync(ctx context.Context, full bool) (Result, error) { return f(ctx, full) }

// Spec is how a part is run.
type Spec struct {
	// Name is for the log, the status and the metrics.
	Name string
	// Failure is the kind of problem that an error from Sync becomes.
	Failure problem.Kind
	// After holds back the first pass until all of these are open.
	After []*wake.Latch
	// Synced, if set, becomes the runner's latch of that name, for others that had to know it beforehand.
	Synced *wake.Latch
	// Gather, if set, is how long Runner.Disturbed lets events gather before one pass serves them all.
	Gather time.Duration
	// LongestRest is set for a costly part that can wait. Runner.Wake then lets it
	// rest for up to so long, so that it takes a small share of a core.
	LongestRest time.Duration
}

// Result is what one pass did and found. It also counts beside an error.
type Result struct {
	// Wrote names what was written, and Writes counts the objects. See Note.
	Wrote  []string
	Writes int
	// Planned says that what is wanted has changed. Otherwise a write is a repair.
	Planned bool
	// Problems replace those of the pass before.
	Problems []problem.Problem
	// Waiting says that an input is missing, so that the node may not match yet.
	Waiting bool
	// Retry asks for a full pass after a back-off, as an error does, for a fault that Problems describe.
	// Unlike after an error, changed inputs still get a pass at once.
	Retry bool
	// Again, if set, asks for another pass after this time.
	Again time.Duration
	// Done ends the part for good, unless the pass failed. It is for clearing away a feature that is off.
	Done bool
}

// Note records one write, if there was one.
func (r *Result) Note(written bool, what string) {
	if written {
		r.Wrote = append(r.Wrote, what)
		r.Writes++
	}
}

// Report adds an error, if there is one, as a problem that does not fail the pass.
func (r *Result) Report(kind problem.Kind, err error) {
	if err != nil {
		r.Problems = append(r.Problems, problem.New(kind, "%v", err))
	}
}
