package nlsock

import (
	"errors"
	"time"

	"github.com/vishvananda/netlink"
)

// attempts outlast a node that starts all of its pods at once.
const attempts = 100

// Retry repeats a dump that a change interrupted, with ever longer pauses.
func Retry[T any](dump func() (T, error)) (result T, err error) {
	for attempt := range attempts {
		result, err = dump()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
	return result, err
}
