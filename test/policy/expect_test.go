package policy

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
)

// settle is how long a packet gets, beyond the slowest that did arrive.
const settle = 50 * time.Millisecond

// try sends each probe once. It returns one of the allowed that was lost, and
// one of the denied that arrived.
func try(allowed, denied []probe) (lost, leaked error) {
	var ids []uint32
	for _, p := range slices.Concat(denied, allowed) {
		ids = append(ids, p.send())
	}
	deniedIDs, allowedIDs := ids[:len(denied)], ids[len(denied):]
	for deadline := time.Now().Add(5 * settle); firstLost(allowedIDs) >= 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(settle)
	if i := firstLost(allowedIDs); i >= 0 {
		lost = fmt.Errorf("%s is allowed, but was lost", allowed[i])
	}
	if i := slices.IndexFunc(deniedIDs, hasArrived); i >= 0 {
		leaked = fmt.Errorf("%s is denied, but arrived", denied[i])
	}
	return lost, leaked
}

// converge waits for a round in which exactly the allowed probes arrive.
func converge(t testing.TB, what string, allowed, denied []probe) {
	t.Helper()
	lab.Eventually(t, what, func() error { return errors.Join(try(allowed, denied)) })
}

// repeat sends probes over and over. Its stop hands the packets' IDs to check.
func repeat(t testing.TB, probes []probe, check func(ids []uint32)) (stop func()) {
	quit, sent := make(chan struct{}), make(chan []uint32, 1)
	go func() {
		var ids []uint32
		for last := false; !last; {
			select {
			case <-quit:
				last = true
			case <-time.After(200 * time.Microsecond):
			}
			for _, p := range probes {
				ids = append(ids, p.send())
			}
		}
		sent <- ids
	}()
	stop = sync.OnceFunc(func() {
		close(quit)
		check(<-sent)
	})
	t.Cleanup(stop)
	return stop
}

// flood sends denied probes until stop, which fails the test if one arrived.
func flood(t testing.TB, probes ...probe) (stop func()) {
	return repeat(t, probes, func(ids []uint32) {
		time.Sleep(settle)
		if i := slices.IndexFunc(ids, hasArrived); i >= 0 {
			t.Errorf("%s is denied, but packet %d of %d arrived", probes[i%len(probes)], i+1, len(ids))
		}
	})
}

// stream sends allowed probes until stop, which fails the test if one was lost.
func stream(t testing.TB, probes ...probe) (stop func()) {
	return repeat(t, probes, func(ids []uint32) {
		lab.Eventually(t, "every allowed packet arrives", func() error {
			if i := firstLost(ids); i >= 0 {
				return fmt.Errorf("%s: packet %d of %d was lost", probes[i%len(probes)], i+1, len(ids))
			}
			return nil
		})
	})
}
