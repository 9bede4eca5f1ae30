package probe

import (
	"container/heap"
	"net/netip"
	"time"
)

const (
	// Rate is the most probes that a node sends in a second. With its answer and
	// the neighbour discovery for both, a probe is at most four packets.
	Rate = 50

	interval    = 2 * time.Second // between the probes of a proven link
	timeout     = time.Second
	missesToEnd = 4
	hitsToProve = 3
	// A new target is asked more often, since its daemon may just be starting.
	eagerTimeout = 200 * time.Millisecond
	eagerTries   = 10

	// After a link fails it must answer for a while before it is proven again,
	// and for longer each time, until it has held for forgetAfter.
	firstHold   = 2 * time.Second
	holdFactor  = 4
	longestHold = 5 * time.Minute
	forgetAfter = 10 * time.Minute

	// So many probes in a row with no answer mean that the whole link changed.
	silenceProbes = 5 * Rate
)

type target struct {
	prefix       netip.Prefix
	proven       bool
	waiting      bool // for an answer
	hits, misses int  // in a row
	tries        int
	answering    time.Time // since when
	failed       time.Time
	hold         time.Duration

	due   time.Time
	queue *queue
	index int
}

// tracker decides what to probe when, and what the answers prove. It has no clock and no socket.
type tracker struct {
	targets map[netip.Addr]*target // by the address that is asked
	address func(netip.Prefix) netip.Addr
	// urgent holds the targets whose verdict is about to change.
	urgent, routine queue
	urgentTurn      bool
	unanswered      int
	changed         func(netip.Prefix)
}

func (tr *tracker) add(prefix netip.Prefix, proven bool, now time.Time) {
	if tr.targets[tr.address(prefix)] == nil {
		t := &target{prefix: prefix, proven: proven}
		tr.targets[tr.address(prefix)] = t
		tr.schedule(t, now, &tr.routine)
	}
}

func (tr *tracker) remove(prefix netip.Prefix) {
	if t := tr.targets[tr.address(prefix)]; t != nil {
		heap.Remove(t.queue, t.index)
		delete(tr.targets, tr.address(prefix))
	}
}

func (tr *tracker) schedule(t *target, due time.Time, q *queue) {
	if t.queue != nil {
		heap.Remove(t.queue, t.index)
	}
	t.due, t.queue = due, q
	heap.Push(q, t)
}

// next returns an address to probe now or, if none, when to ask again.
func (tr *tracker) next(now time.Time) (to netip.Addr, again time.Time) {
	queues := [2]queue{tr.routine, tr.urgent}
	tr.urgentTurn = !tr.urgentTurn
	if tr.urgentTurn {
		queues[0], queues[1] = queues[1], queues[0]
	}
	again = now.Add(time.Hour)
	for _, q := range queues {
		if len(q) > 0 && !q[0].due.After(now) {
			t := q[0]
			tr.send(t, now)
			return tr.address(t.prefix), now
		}
		if len(q) > 0 && q[0].due.Before(again) {
			again = q[0].due
		}
	}
	return netip.Addr{}, again
}

func (tr *tracker) send(t *target, now time.Time) {
	if t.waiting {
		t.hits = 0
		t.misses++
		if t.misses >= missesToEnd {
			tr.disprove(t, now)
		}
	}
	tr.unanswered++
	if tr.unanswered == silenceProbes && len(tr.targets) > Rate {
		for _, other := range tr.targets {
			tr.disprove(other, now)
		}
	}
	t.waiting, t.tries = true, t.tries+1
	switch {
	case t.proven:
		tr.schedule(t, now.Add(timeout), &tr.urgent)
	case t.tries <= eagerTries:
		tr.schedule(t, now.Add(eagerTimeout), &tr.routine)
	default:
		tr.schedule(t, now.Add(timeout), &tr.routine)
	}
}

func (tr *tracker) disprove(t *target, now time.Time) {
	if !t.proven {
		return
	}
	t.hold = min(t.hold*holdFactor, longestHold)
	if now.Sub(t.failed) > forgetAfter {
		t.hold = firstHold
	}
	t.proven, t.failed, t.hits = false, now, 0
	tr.changed(t.prefix)
}

func (tr *tracker) answered(from netip.Addr, now time.Time) {
	t := tr.targets[from]
	if t == nil || !t.waiting {
		return
	}
	if t.hits == 0 {
		t.answering = now
	}
	t.waiting, t.hits, t.misses, tr.unanswered = false, t.hits+1, 0, 0
	if !t.proven && t.hits >= hitsToProve && now.Sub(t.answering) >= t.hold {
		t.proven = true
		tr.changed(t.prefix)
	}
	switch {
	case t.proven:
		tr.schedule(t, now.Add(interval), &tr.routine)
	case t.hits < hitsToProve:
		tr.schedule(t, now, &tr.urgent)
	default:
		tr.schedule(t, now.Add(timeout), &tr.routine)
	}
}

// queue is a heap of targets, the one due first on top.
type queue []*target

func (q *queue) Len() int           { return len(*q) }
func (q *queue) Less(i, j int) bool { return (*q)[i].due.Before((*q)[j].due) }

func (q *queue) Swap(i, j int) {
	s := *q
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (q *queue) Push(x any) {
	if t, ok := x.(*target); ok {
		t.index, *q = len(*q), append(*q, t)
	}
}

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
