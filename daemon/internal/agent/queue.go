package agent

import (
	"context"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/wake"
)

// task is a set of reasons for a pass.
type task uint16

const (
	clusterChanged task = 1 << iota // or a probe's verdict
	hostChanged
	damaged
	resync // the backstop, and the retry after a failure
	podsDamaged
	podsChanged
	filesChanged
	tidy // give memory back
)

func (t task) has(one task) bool { return t&one != 0 }

// queue holds the time at which each task is due. It is safe for concurrent use.
type queue struct {
	mu   sync.Mutex
	due  map[task]time.Time
	wake wake.Signal
}

func newQueue() *queue { return &queue{due: map[task]time.Time{}, wake: wake.New()} }

// add makes a task due after a delay, unless it is due sooner.
func (q *queue) add(t task, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := time.Now().Add(delay)
	if sooner, ok := q.due[t]; ok && sooner.Before(at) {
		return
	}
	q.due[t] = at
	q.wake.Raise()
}

// take waits for the tasks that are due, and returns none once ctx has ended.
func (q *queue) take(ctx context.Context) task {
	for ctx.Err() == nil {
		var tasks task
		wait := time.Hour
		q.mu.Lock()
		for t, at := range q.due {
			if wait = min(wait, time.Until(at)); time.Until(at) <= 0 {
				tasks |= t
				delete(q.due, t)
			}
		}
		q.mu.Unlock()
		if tasks != 0 {
			return tasks
		}
		select {
		case <-ctx.Done():
		case <-q.wake:
		case <-time.After(wait):
		}
	}
	return 0
}
