package reconcile

import (
	"cmp"
	"maps"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// Conflict is the problem of another program that keeps undoing a repair.
const Conflict problem.Kind = "ChangesKeepComingBack"

// So many repairs of one thing, each within conflictGap of the last, are a conflict.
const (
	conflictRepairs = 12
	conflictGap     = 2 * time.Second
)

// conflict notices another program that keeps undoing a repair, and slows the
// part down so that the two do not spin.
type conflict struct {
	streaks map[string]streak
	// subject is what the conflict is about, and empty while there is none.
	subject string
	backOff time.Duration
	last    time.Time
}

type streak struct {
	repairs int
	last    time.Time
}

func (c *conflict) record(repaired []string) {
	now, longestGap := time.Now(), c.pause()+conflictGap
	if c.streaks == nil {
		c.streaks = map[string]streak{}
	}
	maps.DeleteFunc(c.streaks, func(_ string, s streak) bool { return now.Sub(s.last) > longestGap })
	contested := ""
	for _, what := range repaired {
		c.streaks[what] = streak{c.streaks[what].repairs + 1, now}
		if c.streaks[what].repairs >= conflictRepairs {
			contested = what
		}
	}
	if contested != "" {
		c.subject = cmp.Or(c.subject, contested)
		c.last = now
		c.backOff = min(max(2*c.backOff, firstRetry), longestRetry)
	}
}

// pause is how long a repair has to wait.
func (c *conflict) pause() time.Duration {
	if time.Since(c.last) > 2*c.backOff+conflictGap {
		c.subject, c.backOff = "", 0
	}
	return c.backOff
}

func (c *conflict) problems() []problem.Problem {
	if c.pause() == 0 {
		return nil
	}
	return []problem.Problem{problem.New(Conflict,
		"another program keeps undoing a repair (%s), so repairs now wait up to %s; find it with \"ip monitor\" or "+
			"\"nft monitor\", and tell it to leave Podway's links (pw*), routes (protocol %d) and tables alone",
		c.subject, longestRetry, owned.Protocol)}
}
