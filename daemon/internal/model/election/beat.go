package election

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Version is that of the beats that this package sends.
//
// A beat with no version has only Node, Ping and Holds. Its sender lists all of its addresses at every heartbeat,
// and expects the same of other nodes. See Inputs.Unversioned.
const Version = 2

// These limits keep a beat within one frame.
const (
	addressesPerBeat = 12
	standInsPerBeat  = 6
)

// Holdings has the rank of each address that a node holds. Of two nodes that hold one address, the lower rank wins.
// The rank is the Unix time at which the node took the address, or one less than the rank of the node that it
// replaced. Both nodes compare the same two numbers, so clocks that differ do no harm.
type Holdings map[netip.Addr]int64

// Beat is what a node broadcasts on the link, as JSON.
//
// A heartbeat lists only a few of the sender's addresses, and renews its hold on all of them. Count and Digest
// describe the whole list, so a receiver can tell that it has missed a change, and ask for the list.
type Beat struct {
	Node string `json:"node"`
	// Ping is the node's own address on the link.
	Ping  netip.Addr `json:"ping"`
	Holds Holdings   `json:"holds,omitempty"`

	Version  int          `json:"version,omitempty"`
	Health   Health       `json:"health,omitempty"`
	Count    int          `json:"count,omitempty"`
	Digest   uint64       `json:"digest,omitempty"`
	Released []netip.Addr `json:"released,omitempty"`
	// StandsInFor has the Ping of silent nodes for which the sender answers ARP and NDP.
	StandsInFor []netip.Addr `json:"standsInFor,omitempty"`
	// Stopping says that the sender's daemon is ending in good order, as for an upgrade.
	Stopping bool `json:"stopping,omitempty"`
	// Ask names a node that should send its whole list. Such a beat says nothing about its sender.
	Ask string `json:"ask,omitempty"`
}

// outbox is what the next beats have to tell.
type outbox struct {
	// changed are the addresses that were taken, defended or released.
	changed map[netip.Addr]bool
	// asked says that a node wants the whole list.
	asked bool
	// rotation has the addresses that heartbeats have not listed in this round.
	rotation                            []netip.Addr
	lastHeartbeat, lastList, lastChange time.Time
}

func (e *Election) newBeat() Beat {
	b := Beat{
		Node: e.self, Ping: e.ping, Version: Version, Health: e.inputs.Health,
		Count: len(e.held.ranks), Digest: e.held.digest,
	}
	for _, p := range e.peers {
		if p.standingIn && len(b.StandsInFor) < standInsPerBeat {
			b.StandsInFor = append(b.StandsInFor, p.Ping)
		}
	}
	return b
}

// beatsAbout returns at least one beat. Each address is listed as held or as released.
func (e *Election) beatsAbout(addrs []netip.Addr) (beats []Beat) {
	if len(addrs) == 0 {
		return []Beat{e.newBeat()}
	}
	for some := range slices.Chunk(addrs, addressesPerBeat) {
		b := e.newBeat()
		b.Holds = Holdings{}
		for _, a := range some {
			if rank, holds := e.held.ranks[a]; holds {
				b.Holds[a] = rank
			} else {
				b.Released = append(b.Released, a)
			}
		}
		beats = append(beats, b)
	}
	return beats
}

// dueBeats returns the changes at once, the whole list if it is wanted, and otherwise a heartbeat when that is due.
func (e *Election) dueBeats(now time.Time) (beats []Beat) {
	out := &e.outbox
	if len(out.changed) > 0 {
		beats = e.beatsAbout(slices.Collect(maps.Keys(out.changed)))
		out.changed, out.lastChange = map[netip.Addr]bool{}, now
	}
	// A node that has released its last address repeats that for a while, and is then silent.
	hasNews := len(e.held.ranks) > 0 || now.Sub(out.lastChange) < lostAfter || len(e.newBeat().StandsInFor) > 0
	heartbeatDue := hasNews && now.Sub(out.lastHeartbeat) >= BeatEvery-Tick/2
	listAsked := out.asked && now.Sub(out.lastList) >= BeatEvery
	listExpected := len(e.inputs.Unversioned) > 0 || now.Sub(e.heardUnversioned) < RestartWithin
	switch {
	case listAsked || heartbeatDue && listExpected:
		out.asked, out.lastList, out.lastHeartbeat = false, now, now
		return append(beats, e.beatsAbout(slices.Collect(maps.Keys(e.held.ranks)))...)
	case heartbeatDue:
		out.lastHeartbeat = now
		return append(beats, e.beatsAbout(e.nextInRotation())...)
	}
	return beats
}

func (e *Election) nextInRotation() []netip.Addr {
	out := &e.outbox
	if len(out.rotation) == 0 {
		out.rotation = slices.Collect(maps.Keys(e.held.ranks))
	}
	count := min(len(out.rotation), addressesPerBeat)
	next := out.rotation[:count]
	out.rotation = out.rotation[count:]
	return next
}

// Ask returns a beat that makes a node's daemon answer, even if that node holds nothing.
func (e *Election) Ask(node string) Beat {
	return Beat{Node: e.self, Ping: e.ping, Version: Version, Ask: node}
}

// Goodbye returns the beat of a daemon that stops. Its kernel still serves, so it keeps its addresses for a while.
func (e *Election) Goodbye() Beat {
	b := e.newBeat()
	b.Stopping, b.StandsInFor = true, nil
	return b
}

// Resignation returns the beat with which a node gives up all of its addresses.
func Resignation(node string, ping netip.Addr) Beat {
	return Beat{Node: node, Ping: ping, Version: Version}
}
