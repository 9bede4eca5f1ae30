package flowmap

import (
	"context"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

const (
	// A follower only adds flows. It is replaced after a tenth of its span, and at the latest after this time, so
	// that old flows leave the map and new nodes join it.
	longestFollow = 10 * time.Minute
	// retryAfter is how long a source's error is shown before it is asked again.
	retryAfter = 4 * time.Second
	// idleAfter ends a follower that no page asks any more.
	idleAfter = 15 * time.Second
)

// follower keeps the summary of one span up to date.
type follower struct {
	stop context.CancelFunc
	idle *time.Timer
	// answered is closed once the source has delivered the history, or has failed.
	answered chan struct{}

	mu      sync.Mutex
	sum     *summary
	expires time.Time
}

func (m Map) follow(ctx context.Context, span Span) *follower {
	lifetime := longestFollow
	if span.Length > 0 {
		lifetime = min(lifetime, span.Length/10)
	}
	ctx, stop := context.WithCancel(ctx)
	f := &follower{
		stop: stop, answered: make(chan struct{}), sum: newSummary(m.NodeAddresses), expires: time.Now().Add(lifetime),
	}
	f.idle = time.AfterFunc(lifetime, stop) // the first answer may take longer than idleAfter
	answered := sync.OnceFunc(func() { close(f.answered) })
	go func() {
		defer answered()
		defer stop()
		delivered := false
		err := m.Source(ctx, m.start(span), true, func(answer status.FlowAnswer) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.sum.add(answer)
			delivered = true
			answered()
		})
		f.mu.Lock()
		defer f.mu.Unlock()
		f.expires = time.Now()
		if err != nil {
			f.sum.fail(err)
			f.expires = time.Now().Add(retryAfter)
		} else if !delivered {
			f.sum.failure = "The nodes did not answer in time."
		}
	}()
	return f
}

func (f *follower) expired() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Now().After(f.expires)
}

// view waits for the source's first answer.
func (f *follower) view(snapshot *Snapshot) View {
	<-f.answered
	f.idle.Reset(idleAfter)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sum.view(snapshot)
}
