package agent

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

const (
	// So many repairs of one thing, each within fightGap of the last, are a fight.
	fightRounds  = 12
	fightGap     = 2 * time.Second
	firstDelay   = 100 * time.Millisecond
	longestDelay = 5 * time.Second
)

// fight notices another program that keeps undoing a repair, and slows the
// daemon down so that the two do not spin. It is safe for concurrent use.
type fight struct {
	mu      sync.Mutex
	streaks map[string]streak
	over    string // what the fight is about
	pause   time.Duration
	last    time.Time
}

type streak struct {
	rounds int
	last   time.Time
}

func (f *fight) record(repaired []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.expire(); f.streaks == nil {
		f.streaks = map[string]streak{}
	}
	now := time.Now()
	maps.DeleteFunc(f.streaks, func(_ string, s streak) bool { return now.Sub(s.last) > f.pause+fightGap })
	for _, what := range repaired {
		s := streak{f.streaks[what].rounds + 1, now}
		if f.streaks[what] = s; s.rounds >= fightRounds && now != f.last {
			f.over, f.last, f.pause = cmp.Or(f.over, what), now, min(max(2*f.pause, firstDelay), longestDelay)
		}
	}
}

func (f *fight) expire() {
	if time.Since(f.last) > 2*f.pause+fightGap {
		f.over, f.pause = "", 0
	}
}

// delay is how long a repair has to wait.
func (f *fight) delay() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expire()
	return f.pause
}

func (f *fight) problems() []problem.Problem {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.expire(); f.over == "" {
		return nil
	}
	return []problem.Problem{
		problem.New(Fighting, "another program keeps undoing a repair (%s), so repairs now wait up to %s; find it "+
			"with \"ip monitor\" or \"nft monitor\", and tell it to leave Podway's links (pw*), routes (protocol %d) "+
			"and tables alone", f.over, longestDelay, owned.Protocol),
	}
}
