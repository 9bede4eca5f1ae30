package enforce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/owned"
)

const (
	// patience ends before the plugin's, so that ADD can say what was missing.
	patience = gate.Timeout - time.Second
	// briefPatience is for a pod that the API lacks, in a namespace that has no
	// policy. Its labels could only gain it access, so it may start without.
	briefPatience = time.Second
)

// admission is what one pass found for a waiting ADD.
type admission struct {
	// err is nil if the rules are complete.
	err error
	// safe says that they are not, but that nothing could get in or out wrongly.
	safe bool
}

type waiter struct {
	link string
	news chan admission
}

// tell replaces any news that the waiter has not read. Only a pass calls it.
func (w *waiter) tell(a admission) {
	select {
	case <-w.news:
	default:
	}
	w.news <- a
}

type waitingRoom struct {
	mu      sync.Mutex
	waiters map[*waiter]bool
}

func (r *waitingRoom) enter(w *waiter) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters == nil {
		r.waiters = map[*waiter]bool{}
	}
	r.waiters[w] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiters, w)
	}
}

func (r *waitingRoom) all() []*waiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.waiters))
}

// admit answers an ADD. The pod has no routes until it returns.
func (f *Feature) admit(ctx context.Context, req gate.Request) error {
	if req.Network != owned.Network {
		return nil
	}
	// Before a pass can list the pod, which would make its addresses look used.
	stale := f.localFlows.admit(req.Addrs)
	w := &waiter{link: req.HostLink, news: make(chan admission, 1)}
	defer f.waiting.enter(w)()
	f.runner.Hurry()
	brief, long := time.After(briefPatience), time.After(patience)

	if err := f.localFlows.delete(stale); err != nil {
		return fmt.Errorf("ending the connections of the address's last owner: %w", err)
	}
	last := admission{err: errors.New("the rules are still being written")}
	for last.err != nil && (!last.safe || brief != nil) {
		select {
		case last = <-w.news:
		case <-brief:
			brief = nil
		case <-long:
			return last.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// judge says whether the pod behind a link may start.
func (r result) judge(link string) admission {
	if r.err != nil || r.view == nil || link == "" { // with no link, the waiter asks only for a good pass
		return admission{err: r.err}
	}
	locals := r.view.Locals()
	i := slices.IndexFunc(locals, func(l policy.Local) bool { return l.Link == link })
	if i < 0 {
		return admission{err: fmt.Errorf("podwayd finds no record of link %s: give it the plugin's data folder", link)}
	}
	// With no name it is no pod of Kubernetes, and there is nothing to wait for.
	if local := locals[i]; local.Pod.Name != "" && !r.view.Knows(local) {
		return admission{
			err: fmt.Errorf("the API server has not shown pod %q (UID %q) and its namespace, so its labels "+
				"are unknown", local.Pod, local.UID),
			safe: !r.program.Covers(local.Pod.Namespace),
		}
	}
	return admission{}
}
