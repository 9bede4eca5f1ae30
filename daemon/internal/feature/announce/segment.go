package announce

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/probe"
)

const (
	// A new holder tells the link at growing intervals, and then now and again, for switches that
	// forget sooner than hosts.
	firstRepeat = 250 * time.Millisecond
	repeatEvery = 20 * time.Second
	// addressesPerBeat fits the smallest frame that IPv6 allows.
	addressesPerBeat = 12
)

// place is a link with subnets that hold LoadBalancer addresses.
type place struct {
	link    net.Interface
	subnets []netip.Prefix
	// own is one of this node's addresses there.
	own netip.Addr
}

func (p place) holds(a netip.Addr) bool {
	return slices.ContainsFunc(p.subnets, func(s netip.Prefix) bool { return s.Contains(a) })
}

// segment answers for addresses on one link. It is safe for concurrent use.
type segment struct {
	place

	mu       sync.Mutex
	wire     *wire
	pinger   map[bool]*probe.Socket // by whether it is IPv6
	election *election
	lastBeat time.Time
	repeats  map[netip.Addr]*repeat
	// members are the MACs of nodes that have sent a beat, and strangers other hosts that answer for an address.
	members   map[string]bool
	strangers map[netip.Addr]stranger
}

type repeat struct {
	at    time.Time
	pause time.Duration
}

type stranger struct {
	mac          string
	first, heard time.Time
}

func openSegment(p place, self string, before holdings) (s *segment, err error) {
	s = &segment{
		place: p, election: newElection(self, before, time.Now()), pinger: map[bool]*probe.Socket{},
		repeats: map[netip.Addr]*repeat{}, members: map[string]bool{}, strangers: map[netip.Addr]stranger{},
	}
	kinds := []uint16{typeBeat, typeARP}
	if slices.ContainsFunc(p.subnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() }) {
		kinds = append(kinds, typeNDP)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wire, err = openWire(&s.link, kinds, s.heard)
	return s, err
}

func (s *segment) close() {
	s.wire.close()
	for _, socket := range s.pinger {
		socket.Close()
	}
}

func (s *segment) heard(f frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wire == nil {
		return
	}
	if f.kind == typeBeat {
		s.heardBeat(f)
		return
	}
	m, e := parse(f), s.election
	if _, holds := e.held[m.stated]; holds && !bytes.Equal(m.statedMAC, s.link.HardwareAddr) {
		first := cmp.Or(s.strangers[m.stated].first, time.Now())
		s.strangers[m.stated] = stranger{m.statedMAC.String(), first, time.Now()}
	}
	if _, holds := e.held[m.asked]; holds {
		s.wire.send(answer(m, f.mac, s.link.HardwareAddr))
	} else if c := e.claims[m.asked]; c != nil && c.standIn && e.holder(m.asked, time.Now()) != "" {
		s.wire.send(answer(m, f.mac, c.mac))
	}
}

// heardBeat needs mu.
func (s *segment) heardBeat(f frame) {
	var b beat
	// A decoder, since a short frame comes with padding.
	if err := json.NewDecoder(bytes.NewReader(f.payload)).Decode(&b); err != nil || b.Node == s.election.self {
		return
	}
	if s.election.nodes.Find(b.Node) == nil || !s.holds(b.Ping) {
		return
	}
	if len(s.members) < 4*len(s.election.nodes) {
		s.members[f.mac.String()] = true
	}
	for _, a := range s.election.hear(b, slices.Clone(f.mac), time.Now()) {
		s.repeats[a] = &repeat{} // clients may have followed the other node
	}
}

// step takes the latest addresses and Nodes, and sends what is due. It returns the number of addresses that it took.
func (s *segment) step(all map[netip.Addr]*balancer.Address, nodes cluster.List[*cluster.Node]) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, now := s.election, time.Now()
	e.nodes, e.addresses = nodes, maps.Clone(all)
	maps.DeleteFunc(e.addresses, func(a netip.Addr, _ *balancer.Address) bool { return !s.holds(a) })
	taken, doubted := e.step(now)
	for _, a := range taken {
		slog.Info("answering for a LoadBalancer address", "address", a, "link", s.link.Name)
		s.repeats[a] = &repeat{}
	}
	if len(taken) > 0 || now.Sub(s.lastBeat) >= beatEvery-tick/2 {
		s.sendBeats()
		s.lastBeat = now
	}
	s.sendRepeats(now)
	answered := slices.Collect(maps.Keys(e.held))
	for a, c := range e.claims {
		if c.standIn {
			answered = append(answered, a)
		}
	}
	return len(taken), errors.Join(s.ping(doubted), s.wire.listenFor(answered))
}

func (s *segment) sendBeats() {
	held := s.election.held
	for some := range slices.Chunk(slices.Collect(maps.Keys(held)), addressesPerBeat) {
		b := beat{Node: s.election.self, Ping: s.own, Holds: holdings{}}
		for _, a := range some {
			b.Holds[a] = held[a]
		}
		payload, _ := json.Marshal(b)
		s.wire.send(frame{typeBeat, broadcast, payload})
	}
}

func (s *segment) sendRepeats(now time.Time) {
	for a, r := range s.repeats {
		if _, holds := s.election.held[a]; !holds {
			delete(s.repeats, a)
			delete(s.strangers, a)
			continue
		}
		if now.Before(r.at) {
			continue
		}
		// The question comes first, so that a stranger's answer is not the last that clients hear.
		if r.pause >= time.Second {
			s.wire.send(question(a, s.link.HardwareAddr))
		}
		s.wire.send(announcement(a, s.link.HardwareAddr))
		r.pause = min(max(2*r.pause, firstRepeat), repeatEvery)
		r.at = now.Add(r.pause)
	}
}

func (s *segment) ping(addrs []netip.Addr) error {
	for _, a := range addrs {
		if s.pinger[a.Is6()] == nil {
			socket, err := probe.Listen(s.link.Index, probe.Unspecified(a.Is6()), probe.Handlers{Answered: s.answered})
			if err != nil {
				return err
			}
			s.pinger[a.Is6()] = socket
		}
		s.pinger[a.Is6()].Send(a)
	}
	return nil
}

func (s *segment) answered(from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.election.alive[from] = time.Now()
}

// conflicts leaves out a host that was first heard only just now, since its beat may be yet to come.
func (s *segment) conflicts() (problems []problem.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for a, other := range s.strangers {
		if s.members[other.mac] || time.Since(other.heard) > 2*repeatEvery+time.Second {
			delete(s.strangers, a)
		} else if time.Since(other.first) > lostAfter {
			problems = append(problems,
				problem.New(Conflict, "the host with MAC %s answers for the LoadBalancer address %s on %s too; take "+
					"the address from it, or out of --load-balancer-cidr. A DHCP server's range and MetalLB are the "+
					"usual causes", other.mac, a, s.link.Name))
		}
	}
	return problems
}

func (s *segment) holder(a netip.Addr) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.election.holder(a, time.Now())
}

func (s *segment) addHeld(to holdings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(to, s.election.held)
}
