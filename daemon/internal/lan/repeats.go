package lan

import (
	"math/rand/v2"
	"net/netip"
	"time"
)

const (
	// A new holder tells the link at once, and again after pauses that double from firstRepeat to lastQuickRepeat.
	firstRepeat     = 250 * time.Millisecond
	lastQuickRepeat = 4 * time.Second
	// It then tells the link every repeatEvery, for hosts that missed all of that. With many addresses it does so
	// more rarely, so that all holders together repeat one address in each repeatSpacing.
	repeatEvery   = 20 * time.Second
	repeatSpacing = 500 * time.Millisecond
)

// repeats says when each of this node's addresses is announced next.
type repeats struct {
	byAddress map[netip.Addr]*repeat
	// next is no later than any address's time.
	next time.Time
	// addressesOnLink counts those of all holders.
	addressesOnLink int
}

type repeat struct {
	at    time.Time
	pause time.Duration
}

// restart makes an address due at once.
func (r *repeats) restart(a netip.Addr) {
	r.byAddress[a], r.next = &repeat{}, time.Time{}
}

// eachDue calls send for the addresses that are due. With ask, the link should also be asked whether another host has
// the address. A contested address is repeated every repeatEvery, however many addresses there are.
func (r *repeats) eachDue(now time.Time, contested func(netip.Addr) bool, send func(a netip.Addr, ask bool)) {
	if now.Before(r.next) {
		return
	}
	period := max(repeatEvery, time.Duration(r.addressesOnLink)*repeatSpacing)
	r.next = now.Add(repeatEvery)
	for a, one := range r.byAddress {
		if !now.Before(one.at) {
			send(a, one.pause >= time.Second)
			if contested(a) {
				one.advance(now, repeatEvery)
			} else {
				one.advance(now, period)
			}
		}
		if one.at.Before(r.next) {
			r.next = one.at
		}
	}
}

func (r *repeat) advance(now time.Time, period time.Duration) {
	switch {
	case r.pause < lastQuickRepeat:
		r.pause = max(2*r.pause, firstRepeat)
		r.at = now.Add(r.pause)
	case r.pause == lastQuickRepeat: // addresses that were taken together are spread over the period
		r.pause = period
		r.at = now.Add(rand.N(period)) //nolint:gosec // it is no secret
	default:
		r.at = now.Add(period)
	}
}
