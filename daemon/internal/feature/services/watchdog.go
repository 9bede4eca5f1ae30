package services

import "time"

const (
	// A write hangs once it has taken shortestHang, and hangFactor times as long as the slowest write so far. So
	// a node that is only slow for the cluster's size does not keep giving up its addresses.
	shortestHang = 5 * time.Second
	hangFactor   = 3
)

// watchdog notices a write that hangs.
type watchdog struct{ slowest time.Duration }

// run runs write. If that hangs, it calls hung, which has returned by the time that run does.
func (w *watchdog) run(write, hung func()) {
	began, reported := time.Now(), make(chan struct{})
	timer := time.AfterFunc(max(shortestHang, hangFactor*w.slowest), func() {
		defer close(reported)
		hung()
	})
	write()
	if !timer.Stop() {
		<-reported
	}
	w.slowest = max(w.slowest, time.Since(began))
}
