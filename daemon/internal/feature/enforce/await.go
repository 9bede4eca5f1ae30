package enforce

import (
	"context"
	"errors"
	"time"
)

// awaitPass returns after a good pass that saw every pod that is recorded by now.
func (f *Feature) awaitPass(ctx context.Context) error {
	w := &waiter{news: make(chan admission, 1)}
	defer f.waiting.enter(w)()
	f.runner.Hurry()
	last := admission{err: errors.New("the rules are still being written")}
	for timeout := time.After(patience); last.err != nil; {
		select {
		case last = <-w.news:
		case <-timeout:
			return last.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
