package lan

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/kernel/neighbour"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/source/probe"
)

// lastBeatCopies is how often a node sends the beat after which it is silent, in case a frame is lost.
const lastBeatCopies = 3

// Segment connects one link's election to that link. It is safe for concurrent use.
type Segment struct {
	Place
	config Config

	mu        sync.Mutex
	wire      *wire
	pinger    map[bool]*probe.Socket // by whether it is IPv6
	election  *election.Election
	hasInputs bool
	// held has the addresses that this node has told the link of, and when it does so again.
	held      repeats
	rivals    rivals
	groupsErr error
}

func openSegment(p Place, config Config, before election.Snapshot) (s *Segment, err error) {
	s = &Segment{
		Place: p, config: config, election: election.New(config.Self, p.own, before, time.Now()),
		pinger: map[bool]*probe.Socket{}, held: repeats{byAddress: map[netip.Addr]*repeat{}}, rivals: rivals{},
	}
	kinds := []uint16{config.BeatType, neighbour.TypeARP}
	if slices.ContainsFunc(p.Subnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() }) {
		kinds = append(kinds, neighbour.TypeNDP)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wire, err = openWire(&s.Link, kinds, s.heard)
	return s, err
}

func (s *Segment) close() {
	s.wire.close()
	for _, socket := range s.pinger {
		socket.Close()
	}
}

func (s *Segment) heard(f neighbour.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wire == nil {
		return
	}
	now := time.Now()
	if f.Kind == s.config.BeatType {
		s.heardBeat(f, now)
		return
	}
	m := neighbour.Parse(f)
	if s.held.byAddress[m.Stated] != nil && !bytes.Equal(m.StatedMAC, s.Link.HardwareAddr) {
		if first := s.rivals.stated(m.Stated, m.StatedMAC, now); first {
			s.held.restart(m.Stated) // to tell clients again, and to see whether the rival answers a second time
		}
	}
	if m.Asker.IsUnspecified() {
		s.rivals.probed(m.Asked, f.MAC)
	}
	mac, answers := s.election.Answer(m.Asked, now)
	if mac == nil {
		mac = s.Link.HardwareAddr
	}
	if answers {
		s.wire.send(neighbour.Answer(m, f.MAC, mac))
	}
}

// heardBeat needs mu.
func (s *Segment) heardBeat(f neighbour.Frame, now time.Time) {
	var b election.Beat
	// A decoder, since a short frame comes with padding.
	if err := json.NewDecoder(bytes.NewReader(f.Payload)).Decode(&b); err != nil || !s.Holds(b.Ping) {
		return
	}
	for a := range b.Holds {
		s.rivals.settled(a, f.MAC)
	}
	s.election.Hear(b, f.MAC, now)
	if b.Stopping || s.election.Pending() {
		s.config.Wake()
	}
}

// step sends what is due.
func (s *Segment) step(outdated bool, inputsOf func(Place) election.Inputs, result *Outcome) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if outdated || !s.hasInputs {
		s.hasInputs = true
		inputs := inputsOf(s.Place)
		s.election.SetInputs(inputs)
		s.held.addressesOnLink = len(inputs.Addresses)
	}
	actions := s.election.Step(now)
	for _, b := range actions.Beats {
		s.wire.sendBeat(s.config.BeatType, b)
	}
	result.Changed, result.Busy = result.Changed || actions.Changed, result.Busy || actions.Busy
	result.Announced += len(actions.Announce)
	for _, a := range actions.Announce {
		if s.held.byAddress[a] == nil {
			slog.Info("answering for "+s.config.Noun, "address", a, "link", s.Link.Name)
			result.Taken++
		}
		s.held.restart(a)
	}
	if actions.Changed {
		s.forgetReleased()
		s.groupsErr = s.wire.listenFor(s.election.Answered())
	}
	s.sendRepeats(now)
	return errors.Join(s.ping(actions.Ping), s.groupsErr)
}

func (s *Segment) forgetReleased() {
	for a := range s.held.byAddress {
		if s.election.Holder(a) != s.config.Self {
			delete(s.held.byAddress, a)
			delete(s.rivals, a)
		}
	}
}

func (s *Segment) sendRepeats(now time.Time) {
	contested := func(a netip.Addr) bool { return s.rivals[a] != nil }
	s.held.eachDue(now, contested, func(a netip.Addr, ask bool) {
		if mac, answers := s.election.Answer(a, now); !answers || mac != nil {
			return
		}
		// The question comes first, so that a rival's answer is not the last that clients hear.
		if ask {
			s.wire.send(neighbour.Question(a, s.Link.HardwareAddr))
		}
		s.wire.send(neighbour.Announcement(a, s.Link.HardwareAddr))
	})
}

func (s *Segment) ping(addrs []netip.Addr) error {
	for _, a := range addrs {
		if s.pinger[a.Is6()] == nil {
			socket, err := probe.Listen(s.Link.Index, probe.Unspecified(a.Is6()), probe.Handlers{Answered: s.answered})
			if err != nil {
				return err
			}
			s.pinger[a.Is6()] = socket
		}
		s.pinger[a.Is6()].Send(a)
	}
	return nil
}

func (s *Segment) answered(from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.election.PingAnswered(from, time.Now())
}

func (s *Segment) sayGoodbye() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range lastBeatCopies {
		s.wire.sendBeat(s.config.BeatType, s.election.Goodbye())
	}
}

func (s *Segment) holder(a netip.Addr) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.election.Holder(a)
}

func (s *Segment) snapshot() election.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.election.Snapshot()
}

// LastingRivals returns the other hosts that keep answering for addresses which this node holds.
func (s *Segment) LastingRivals() map[netip.Addr]Rival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rivals.lasting(time.Now())
}
