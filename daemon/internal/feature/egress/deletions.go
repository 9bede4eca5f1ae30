package egress

import (
	"sync"
	"time"
)

// reportedWithin is how long the kernel's report of a deletion is awaited.
const reportedWithin = time.Second

// ownDeletions counts the deletions that the kernel has yet to report, since a report does not say who made one.
// Any further report is of another program's, and takes a pass that reads everything. It is safe for concurrent use.
type ownDeletions struct {
	mu      sync.Mutex
	awaited int
	last    time.Time
}

// make holds the reports back until the outcome is known.
func (d *ownDeletions) make(remove func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := remove(); err != nil {
		return err
	}
	if time.Since(d.last) > reportedWithin {
		d.awaited = 0
	}
	d.awaited, d.last = d.awaited+1, time.Now()
	return nil
}

// isOwn takes one report.
func (d *ownDeletions) isOwn() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.awaited == 0 || time.Since(d.last) > reportedWithin {
		return false
	}
	d.awaited--
	return true
}
