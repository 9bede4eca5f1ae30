package reconcile

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
)

// recorder is a part that notes its passes, and answers as it is told.
type recorder struct {
	began  time.Time
	passes chan call
	answer wake.Value[answer]
}

type call struct {
	at   time.Duration
	full bool
}

type answer struct {
	Result
	err  error
	took time.Duration
}

func (r *recorder) Sync(ctx context.Context, full bool) (Result, error) {
	r.passes <- call{time.Since(r.began), full}
	a := r.answer.Get()
	select {
	case <-ctx.Done():
	case <-time.After(a.took):
	}
	return a.Result, a.err
}

// during lets time pass, and returns the passes since it was last called.
func (r *recorder) during(d time.Duration) (calls []call) {
	time.Sleep(d)
	synctest.Wait()
	for len(r.passes) > 0 {
		calls = append(calls, <-r.passes)
	}
	return calls
}

type world struct {
	*Group
	*testing.T
}

// simulate runs a test on a fake clock.
func simulate(t *testing.T, test func(w world)) {
	synctest.Test(t, func(t *testing.T) {
		test(world{NewGroup(problem.NewList(func(_, _ []problem.Problem) {})), t})
	})
}

func (w world) add(spec Spec, first answer) (*recorder, *Runner) {
	r := &recorder{began: time.Now(), passes: make(chan call, 1000)}
	r.answer.Set(&first)
	return r, w.Add(spec, r)
}

func (w world) start() {
	go w.Group.Run(w.Context())
	synctest.Wait()
}

func (w world) want(got []call, want ...call) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("the passes were %v, want %v", got, want)
	}
}

const ms = time.Millisecond

func TestIdlePartIsComparedInFullEachMinute(t *testing.T) {
	simulate(t, func(w world) {
		part, _ := w.add(Spec{}, answer{})
		w.start()
		w.want(part.during(150*time.Second), call{0, true}, call{time.Minute, true}, call{2 * time.Minute, true})
	})
}

func TestBurstOfEventsCostsOnePassAndOnlyDamageAFullOne(t *testing.T) {
	simulate(t, func(w world) {
		part, runner := w.add(Spec{}, answer{})
		w.start()
		part.during(time.Second)
		runner.Wake()
		w.want(part.during(time.Second), call{time.Second, false})
		for range 10 {
			runner.Damaged()
			time.Sleep(ms)
		}
		w.want(part.during(time.Second), call{2020 * ms, true})
	})
}

func TestBusyPartRestsUnlessSomeoneWaits(t *testing.T) {
	simulate(t, func(w world) {
		part, runner := w.add(Spec{}, answer{took: 10 * ms})
		w.start()
		runner.Wake()
		w.want(part.during(45*ms), call{0, true}, call{40 * ms, false})
		runner.Hurry()
		w.want(part.during(time.Second), call{50 * ms, false})
	})
}

func TestErrorIsAProblemAndIsRetriedEverMoreSlowly(t *testing.T) {
	simulate(t, func(w world) {
		part, runner := w.add(Spec{Failure: "Broken"}, answer{err: errors.New("no")})
		w.start()
		var want []call
		for _, at := range []int{0, 100, 300, 700, 1500, 3100, 6300, 10300} {
			want = append(want, call{time.Duration(at) * ms, true})
		}
		w.want(part.during(11*time.Second), want...)
		problems := w.problems.All()
		if len(problems) != 1 || problems[0].Kind != "Broken" || w.Status()[0].State != status.PartFailing {
			w.Errorf("a failing part shows %v and %v", problems, w.Status())
		}
		if runner.Synced.IsOpen() {
			w.Error("a part that never worked counts as synced")
		}
		part.answer.Set(&answer{})
		part.during(longestRetry)
		if len(w.problems.All()) > 0 || !runner.Synced.IsOpen() || w.Status()[0].State != status.PartWell {
			w.Errorf("a part that works again shows %v and %v", w.problems.All(), w.Status())
		}
	})
}

func TestFailingPartBacksOffWhileItsInputsChange(t *testing.T) {
	simulate(t, func(w world) {
		failing, failingRunner := w.add(Spec{}, answer{err: errors.New("no")})
		retrying, retryingRunner := w.add(Spec{}, answer{Result: Result{Retry: true}})
		w.start()
		for range 200 {
			time.Sleep(50 * ms)
			failingRunner.Wake()
			retryingRunner.Wake()
		}
		var want []call
		for _, at := range []int{0, 100, 300, 700, 1500, 3100, 6300} {
			want = append(want, call{time.Duration(at) * ms, true})
		}
		w.want(failing.during(0), want...)
		if passes := len(retrying.during(0)); passes < 200 {
			w.Errorf("a part that retries one object made %d passes for 200 changes", passes)
		}
		failing.during(time.Second)
		failingRunner.Damaged()
		w.want(failing.during(time.Second), call{11*time.Second + longestRepairDelay, true})
	})
}

func TestSlowPartHoldsUpOnlyThoseThatComeAfterIt(t *testing.T) {
	simulate(t, func(w world) {
		_, slow := w.add(Spec{}, answer{took: 3 * time.Minute})
		after, _ := w.add(Spec{After: []*wake.Latch{slow.Synced}}, answer{})
		other, _ := w.add(Spec{}, answer{})
		w.start()
		w.want(other.during(time.Second), call{0, true})
		w.want(after.during(stuckAfter))
		if state := w.Status()[0].State; state != status.PartStuck {
			w.Errorf("after %s the slow part is %s", stuckAfter, state)
		}
		w.want(after.during(time.Minute), call{3 * time.Minute, true})
	})
}

func TestOnlyUnplannedWritesAreRepairs(t *testing.T) {
	simulate(t, func(w world) {
		wrote := Result{Wrote: []string{"a route"}, Writes: 2}
		part, runner := w.add(Spec{}, answer{Result: wrote})
		w.start()
		for _, wrote.Planned = range []bool{true, false} {
			part.answer.Set(&answer{Result: wrote})
			runner.Wake()
			part.during(time.Second)
		}
		if got := w.Status()[0]; got.Passes != 3 || got.Writes != 6 || got.Repairs != 1 {
			w.Errorf("the counts are %+v", got)
		}
	})
}

func TestConflictIsReportedSlowsRepairsAndEnds(t *testing.T) {
	simulate(t, func(w world) {
		part, runner := w.add(Spec{}, answer{Result: Result{Wrote: []string{"a route"}}})
		w.start()
		for range 3000 {
			runner.Damaged()
			time.Sleep(10 * ms)
		}
		if passes, problems := part.during(0), w.problems.All(); len(passes) > 40 || len(problems) != 1 {
			w.Errorf("30 s of conflict took %d passes, and show %v", len(passes), problems)
		}
		part.answer.Set(&answer{})
		part.during(20 * time.Second)
		if problems := w.problems.All(); len(problems) > 0 {
			w.Errorf("afterwards there is still %v", problems)
		}
	})
}

func TestPartThatIsDoneNeverRunsAgain(t *testing.T) {
	simulate(t, func(w world) {
		part, _ := w.add(Spec{}, answer{Result: Result{Done: true}})
		w.start()
		w.want(part.during(time.Hour), call{0, true})
	})
}
