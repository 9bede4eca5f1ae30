package flows

import (
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// patience is how long a connection may wait for a reply before it counts as denied or unanswered.
// It allows for one lost SYN.
const patience = 2500 * time.Millisecond

// When more than mostWaiting routes wait, the pods that have more than fairWaiting of them get no more patience.
const (
	mostWaiting = 8192
	fairWaiting = 256
)

// outcome is what the kernel saw come back.
type outcome uint8

const (
	answered outcome = iota
	refused
	silent
)

// entry is connections of one route with one outcome. No connection or byte is in two entries.
type entry struct {
	route
	links links
	status.Counts
	outcome outcome
}

// ledger turns counts into entries. The kernel counts first packets and first replies apart, and a reply
// may come in a later count. So the ledger holds each attempt until its reply comes or its patience ends.
type ledger struct {
	// waiting has each route's attempts, the oldest first.
	waiting map[route][]attempts
	record  func(entry)
}

// attempts are those of one count that have had no reply.
type attempts struct {
	status.Counts
	links links
}

func (l *ledger) add(c count) {
	fresh := attempts{c.span(), c.links}
	fresh.Connections, fresh.BytesSent = c.attempts, c.opening
	queue := l.waiting[c.route]
	switch {
	case c.attempts == 0 && len(queue) > 0: // a first packet was repeated
		queue[len(queue)-1].BytesSent += c.opening
	case c.attempts == 0 && c.received > 0: // and was answered after patience had ended
		c.sent += c.opening
	default:
		queue = append(queue, fresh)
	}

	// Late replies are to the oldest attempts, and all others to the newest.
	var replied status.Counts
	replies := c.answers + c.refusals
	for i := range queue {
		replied.Add(queue[i].take(min(c.late, replies) - replied.Connections))
	}
	for i := range slices.Backward(queue) {
		replied.Add(queue[i].take(replies - replied.Connections))
	}

	turnedAway := replied
	turnedAway.Connections = replied.Connections - min(c.answers, replied.Connections)
	turnedAway.BytesSent = share(replied.BytesSent, turnedAway.Connections, replied.Connections)
	if turnedAway.Connections > 0 {
		l.record(entry{c.route, c.links, turnedAway, refused})
	}
	passed := c.span()
	passed.Connections = replied.Connections - turnedAway.Connections
	passed.BytesSent, passed.BytesReceived = c.sent+replied.BytesSent-turnedAway.BytesSent, c.received
	if passed.Connections > 0 {
		passed.First = replied.First
	}
	if passed.Connections+passed.Bytes() > 0 {
		l.record(entry{c.route, c.links, passed, answered})
	}
	l.keep(c.route, queue)
}

// take removes up to a number of connections, with their part of the bytes.
func (a *attempts) take(most uint64) (taken status.Counts) {
	if most == 0 || a.Connections == 0 {
		return taken
	}
	taken = a.Counts
	taken.Connections = min(most, a.Connections)
	taken.BytesSent = share(a.BytesSent, taken.Connections, a.Connections)
	a.Connections -= taken.Connections
	a.BytesSent -= taken.BytesSent
	return taken
}

func share(bytes, part, whole uint64) uint64 {
	if part == whole {
		return bytes
	}
	return bytes / whole * part
}

func (l *ledger) keep(r route, queue []attempts) {
	queue = slices.DeleteFunc(queue, func(a attempts) bool { return a.Connections+a.BytesSent == 0 })
	switch {
	case len(queue) == 0:
		delete(l.waiting, r)
	case l.waiting == nil:
		l.waiting = map[route][]attempts{r: queue}
	default:
		l.waiting[r] = queue
	}
}

// expire records as silent the attempts whose last packet came before a time.
func (l *ledger) expire(before time.Time) {
	routes := map[links]int{}
	if len(l.waiting) > mostWaiting {
		for _, queue := range l.waiting {
			routes[queue[0].links]++
		}
	}
	for r, queue := range l.waiting {
		for i, a := range queue {
			if a.Time.Before(before) || routes[a.links] > fairWaiting {
				l.record(entry{r, a.links, a.Counts, silent})
				queue[i] = attempts{}
			}
		}
		l.keep(r, queue)
	}
	if len(l.waiting) == 0 {
		l.waiting = nil // a map keeps the memory that a scan has made it take
	}
}
