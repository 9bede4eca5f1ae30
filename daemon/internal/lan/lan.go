// Package lan runs an election on each link whose subnet holds some addresses, and answers ARP and NDP for those
// that this node wins. It does not know what the addresses are for. It touches only its own sockets.
package lan

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"github.com/podway/podway/daemon/internal/kernel/neighbour"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/wake"
)

// Config says which election this is.
type Config struct {
	Self   string
	Ranges balancer.Ranges
	// BeatType is the Ethernet type of the beats. It keeps apart the elections on one link.
	BeatType uint16
	// Noun names one of the addresses in the log, as in "an egress address".
	Noun string
	// Wake asks for a Step.
	Wake func()
}

// Links is the elections on all links. Segments and Find are safe for concurrent use, and the rest is not.
type Links struct {
	Config
	// byIndex has the segments by their link's index.
	byIndex map[int]*Segment
	shown   wake.Value[[]*Segment]
}

// NewLinks opens nothing.
func NewLinks(config Config) *Links {
	l := &Links{Config: config, byIndex: map[int]*Segment{}}
	l.shown.Set(new([]*Segment))
	return l
}

// Open makes the segments those of the places. It closes the segment of a link that has lost its carrier, so that
// the node listens before it answers there again. before returns what an earlier daemon knew of a place.
func (l *Links) Open(places map[int]Place, before func(Place) election.Snapshot) (closed bool, err error) {
	carried := map[int]election.Snapshot{}
	for index, s := range l.byIndex {
		if reflect.DeepEqual(places[index], s.Place) {
			continue
		}
		carried[index] = s.snapshot() // for a link that stays up, and only has another MTU or subnet
		s.close()
		delete(l.byIndex, index)
		closed = true
	}
	for index, place := range places {
		if l.byIndex[index] != nil {
			continue
		}
		snapshot, found := carried[index]
		if !found {
			snapshot = before(place)
		}
		s, openErr := openSegment(place, l.Config, snapshot)
		if openErr == nil {
			l.byIndex[index] = s
		}
		err = errors.Join(err, openErr)
	}
	l.shown.Set(new(slices.Collect(maps.Values(l.byIndex))))
	return closed, err
}

// Outcome is what a Step did.
type Outcome struct {
	// Taken counts the addresses that this node began to answer for, and Announced those that it took or defended.
	Taken, Announced int
	// Changed and Busy are as in election.Actions.
	Changed, Busy bool
}

// Step moves each election on. It asks for the inputs of a new segment, and with outdated for those of all.
func (l *Links) Step(outdated bool, inputs func(Place) election.Inputs) (outcome Outcome, err error) {
	for _, s := range l.byIndex {
		err = errors.Join(err, s.step(outdated, inputs, &outcome))
	}
	return outcome, err
}

// Segments returns the links on which an election runs.
func (l *Links) Segments() []*Segment { return *l.shown.Get() }

// Find returns the link and the holder of an address, as far as this node knows them.
func (l *Links) Find(a netip.Addr) (link, holder string) {
	for _, s := range l.Segments() {
		if s.Holds(a) {
			return s.Link.Name, s.holder(a)
		}
	}
	return "", ""
}

// SayGoodbye tells the other nodes that this daemon ends in good order, so that they leave it its addresses.
func (l *Links) SayGoodbye() {
	for _, s := range l.byIndex {
		s.sayGoodbye()
	}
}

// Stored is what a daemon needs in order to go on with a link's election after a restart.
type Stored struct {
	// Own is the node's address on the link.
	Own netip.Addr `json:"own"`
	election.Snapshot
}

// Stored returns the state of each link, by name.
func (l *Links) Stored() map[string]Stored {
	links := map[string]Stored{}
	for _, s := range l.byIndex {
		links[s.Link.Name] = Stored{s.own, s.snapshot()}
	}
	return links
}

// Resign frees the addresses of a daemon that has stopped for good. If that fails, they move when it has long been
// silent.
func Resign(self string, beatType uint16, links map[string]Stored) {
	for name, stored := range links {
		link, err := net.InterfaceByName(name)
		if err != nil {
			continue
		}
		w, err := openWire(link, []uint16{beatType}, func(neighbour.Frame) {})
		if err != nil {
			continue
		}
		for range lastBeatCopies {
			w.sendBeat(beatType, election.Resignation(self, stored.Own))
		}
		w.close()
	}
}
