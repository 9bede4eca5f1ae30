package flows

import (
	"context"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/history"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The recorder's pace.
const (
	// lookInterval is how often it reads DNS answers, and looks whether the tally is filling.
	lookInterval = 200 * time.Millisecond
	// drainInterval is how often it empties the tally.
	drainInterval = 2 * time.Second
	// A tally that is filling is emptied at once, but only earlyDrains times and then once each
	// earlyDrainRefill. So a burst is recorded whole, and a lasting flood takes little CPU.
	earlyDrains      = 64
	earlyDrainRefill = 10 * time.Second
	// Up to fewLines are written at once. More wait for longestUnwritten, so that busy flows take fewer lines.
	fewLines, mostUnwritten = 64, 2048
	longestUnwritten        = 5 * time.Second
	// lookBack is the age of the oldest entry that still has to be judged.
	lookBack = 10 * time.Second
	// apiLag is how long an entry with an unknown pod waits for the API server, if fewer than mostUnnamed do.
	apiLag, mostUnnamed = 3 * time.Second, 2048
)

// recorder moves what the kernel has counted into the history and the metrics. It is one goroutine.
type recorder struct {
	*Feature
	tally   *tally
	hooks   *hooks
	history *history.Writer
	ledger  ledger
	// unnamed has the entries that wait for the API server.
	unnamed []entry
	// stopped has the packets of each isolated pod's flow that are recorded already.
	stopped map[stoppedFlow]uint64

	now, drained, written time.Time
	// earlyFrom is the time from which on early drains have been saved up.
	earlyFrom time.Time
}

type stoppedFlow struct {
	policy.Flow
	pod status.Ref
}

func (r *recorder) run(ctx context.Context) {
	defer r.history.Close()
	r.ledger.record = r.record
	r.drained = time.Now()
	r.flush()
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			r.finish()
			return
		case r.now = <-ticker.C:
		}
		r.learnNames()
		if r.now.Sub(r.drained) >= drainInterval || r.tally.isFilling() && r.mayDrainEarly() {
			r.drain(r.now.Add(-patience))
			if r.history.Unwritten() <= fewLines || r.now.Sub(r.written) >= longestUnwritten {
				r.flush()
			}
		}
	}
}

func (r *recorder) finish() {
	r.now = time.Now().Add(apiLag) // nothing can wait any longer
	r.drain(r.now)
	r.flush()
	r.hooks.close()
}

func (r *recorder) mayDrainEarly() bool {
	if full := r.now.Add(-earlyDrains * earlyDrainRefill); r.earlyFrom.Before(full) {
		r.earlyFrom = full
	}
	if r.now.Sub(r.earlyFrom) < earlyDrainRefill {
		return false
	}
	r.earlyFrom = r.earlyFrom.Add(earlyDrainRefill)
	return true
}

func (r *recorder) learnNames() {
	readLookups(r.hooks.lookups, readClock(), r.directory.learn)
}

// drain empties the tally. Attempts whose last packet came before a time have had no reply.
func (r *recorder) drain(silentBefore time.Time) {
	slots, clock := r.tally.drain(), readClock()
	r.drained = r.now
	r.learnNames()
	r.directory.setNodes(r.Nodes.Get())
	r.judge.begin(r.now.Add(-lookBack), r.Drops(r.now.Add(-lookBack)), r.Isolated.Get())

	unnamed := r.unnamed
	r.unnamed = nil
	for _, e := range unnamed {
		r.record(e)
	}
	for i := range slots {
		s := &slots[i]
		if s.tag == 0 && i > 0 {
			continue
		}
		if !s.isEmpty() {
			r.take(s.count(clock))
		}
		*s = slot{}
	}
	r.ledger.expire(silentBefore)
	r.recordIsolated(r.Isolated.Get())
	r.directory.forget(r.now)
	r.metrics.forgetIdle(r.now)
}

func (r *recorder) take(c count) {
	if c.client.IsValid() {
		if r.directory.concernsPod(c.route, c.links, c.first) {
			r.ledger.add(c)
		}
		return
	}
	flow := status.Flow{Counts: c.span()}
	flow.Connections, flow.BytesSent, flow.BytesReceived = c.attempts, c.opening+c.sent, c.received
	flow.Identity = r.directory.identify(c.route, c.links, c.first)
	flow.NotCounted = "there were too many peers and ports at once"
	r.emit(flow)
}

func (r *recorder) record(e entry) {
	id := r.directory.describe(e)
	// Without an API server, only the pods of this node ever get a name.
	awaitsName := func(end status.FlowEnd) bool { return end.Unknown && (r.Node.API != nil || end.Node == id.Node) }
	mayBeNamedSoon := (awaitsName(id.From) || awaitsName(id.To)) && r.now.Sub(e.First) < apiLag
	if mayBeNamedSoon && len(r.unnamed) < mostUnnamed {
		r.unnamed = append(r.unnamed, e)
		return
	}
	r.emit(status.Flow{Counts: e.Counts, Identity: r.judge.verdict(e, id)})
}

// recordIsolated adds what isolated pods have tried to send, which is dropped before netfilter sees it.
// Only its packets are known, so each counts as a connection.
func (r *recorder) recordIsolated(pods *feature.Isolated) {
	before := r.stopped
	r.stopped = nil
	if pods == nil {
		return
	}
	r.stopped = map[stoppedFlow]uint64{}
	for _, tried := range pods.Refused() {
		key := stoppedFlow{tried.Flow, tried.Pod}
		r.stopped[key] = tried.Packets
		recorded, isKnown := before[key]
		if !isKnown && tried.First.Before(r.started) || recorded >= tried.Packets {
			continue
		}
		id := r.directory.identify(routeOf(tried.Flow), links{client: r.directory.linkOf(tried.Pod)}, tried.Last)
		id.Verdict, id.Cause = status.Denied, status.Cause{Direction: policy.Egress.String(), Isolated: true}
		counts := status.Counts{First: tried.Last, Time: tried.Last, Connections: tried.Packets - recorded}
		r.emit(status.Flow{Counts: counts, Identity: id})
	}
}

func (r *recorder) emit(flow status.Flow) {
	r.metrics.add(flow)
	r.history.Add(flow)
	if r.history.Unwritten() >= mostUnwritten {
		r.flush()
	}
}

func (r *recorder) flush() {
	r.written = r.now
	r.setFailure(r.history.Flush())
	r.metrics.historySize.Set(float64(r.history.Size()))
}
