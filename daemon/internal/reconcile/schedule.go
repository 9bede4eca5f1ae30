package reconcile

import (
	"time"

	"github.com/podway/podway/daemon/internal/wake"
)

// passKind is a set of reasons for a pass.
type passKind uint8

const (
	light    passKind = 1 << iota // an input changed
	urgent                        // someone waits
	timed                         // the part asked for it
	repair                        // damage, or a retry; full
	backstop                      // the timer; full
)

// schedule holds the time at which each kind of pass is due.
type schedule struct {
	due     map[passKind]time.Time
	changed wake.Signal
}

func newSchedule() schedule { return schedule{due: map[passKind]time.Time{}, changed: wake.New()} }

// add makes a pass due at a time, unless it is due sooner.
func (s schedule) add(kind passKind, at time.Time) {
	if sooner, ok := s.due[kind]; !ok || at.Before(sooner) {
		s.replace(kind, at)
	}
}

// postpone keeps a pass that is pending from being due before a time.
func (s schedule) postpone(kind passKind, until time.Time) {
	if at, ok := s.due[kind]; ok && at.Before(until) {
		s.replace(kind, until)
	}
}

func (s schedule) replace(kind passKind, at time.Time) {
	s.due[kind] = at
	s.changed.Raise()
}

// take removes and returns what is due. If nothing is, next says how long that will stay so.
func (s schedule) take(now time.Time) (due passKind, next time.Duration) {
	next = time.Hour
	for kind, at := range s.due {
		if at.After(now) {
			next = min(next, at.Sub(now))
			continue
		}
		due |= kind
		delete(s.due, kind)
	}
	return due, next
}
