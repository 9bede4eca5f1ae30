package lan

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"time"
)

// rivalAfter is how long another host must go on stating an address. Two nodes that took it at once settle sooner.
const rivalAfter = time.Second

// Rival is another host that answers for an address which this node holds.
type Rival struct {
	MAC          net.HardwareAddr
	first, heard time.Time
	// Probes says that it keeps asking whether another host has the address, as only a Podway holder does.
	Probes bool
}

type rivals map[netip.Addr]*Rival

// stated notes that a host has said that it has an address, and reports whether the address had no rival before.
func (r rivals) stated(a netip.Addr, mac net.HardwareAddr, now time.Time) (first bool) {
	first = r[a] == nil
	if first {
		r[a] = &Rival{MAC: slices.Clone(mac), first: now, heard: now}
	}
	if bytes.Equal(r[a].MAC, mac) {
		r[a].heard = now
	}
	return first
}

func (r rivals) probed(a netip.Addr, mac net.HardwareAddr) {
	if r[a] != nil && bytes.Equal(r[a].MAC, mac) {
		r[a].Probes = true
	}
}

// settled forgets a rival that is a node whose beats arrive, since the election deals with that one.
func (r rivals) settled(a netip.Addr, mac net.HardwareAddr) {
	if r[a] != nil && bytes.Equal(r[a].MAC, mac) {
		delete(r, a)
	}
}

// lasting returns the rivals that are worth a report, and forgets those that have stopped answering.
func (r rivals) lasting(now time.Time) map[netip.Addr]Rival {
	found := map[netip.Addr]Rival{}
	for a, other := range r {
		repeated, silence := other.heard.Sub(other.first) > rivalAfter, now.Sub(other.heard)
		switch {
		case silence > 2*repeatEvery+time.Second || !repeated && silence > 2*lastQuickRepeat:
			delete(r, a)
		case repeated:
			found[a] = *other
		}
	}
	return found
}
