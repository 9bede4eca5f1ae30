package probe

import (
	"net/netip"
	"testing"
	"time"
)

// simulation runs a tracker at its rate against a clock and a LAN of its own.
type simulation struct {
	tracker
	now     time.Time
	answers func(netip.Addr) bool
	proven  int
}

func rangeOf(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 0}), 24)
}

func newSimulation(peers int) *simulation {
	s := &simulation{now: time.Unix(1e9, 0), answers: all}
	s.tracker = tracker{targets: map[netip.Addr]*target{}, address: netip.Prefix.Addr, changed: func(r netip.Prefix) {
		s.proven--
		if s.targets[r.Addr()].proven {
			s.proven += 2
		}
	}}
	for i := range peers {
		s.add(rangeOf(i), false, s.now)
	}
	return s
}

func all(netip.Addr) bool  { return true }
func none(netip.Addr) bool { return false }

// until returns how long it takes until so many ranges are proven, or limit.
func (s *simulation) until(proven int, limit time.Duration) time.Duration {
	began := s.now
	for ; s.proven != proven && s.now.Sub(began) < limit; s.now = s.now.Add(time.Second / Rate) {
		if to, _ := s.next(s.now); to.IsValid() && s.answers(to) {
			s.answered(to, s.now)
		}
	}
	return s.now.Sub(began)
}

func (s *simulation) run(d time.Duration) { s.until(-1, d) }

func TestVerdictsComeInTimeAtEverySize(t *testing.T) {
	for _, c := range []struct {
		peers              int
		prove, one, fabric time.Duration
	}{
		{2, 2 * time.Second, 7 * time.Second, 7 * time.Second},
		{30, 2 * time.Second, 7 * time.Second, 7 * time.Second},
		{50, 4 * time.Second, 7 * time.Second, 7 * time.Second},
		{100, 8 * time.Second, 7 * time.Second, 7 * time.Second},
		{5000, 7 * time.Minute, 110 * time.Second, 7 * time.Second},
	} {
		s := newSimulation(c.peers)
		prove := s.until(c.peers, time.Hour)
		s.run(time.Minute)
		// The peer that was probed last has the longest to wait.
		last, _ := s.next(s.now.Add(interval))
		s.answered(last, s.now)
		s.answers = func(a netip.Addr) bool { return a != last }
		one := s.until(c.peers-1, time.Hour)
		s.answers = none
		fabric := s.until(0, time.Hour)
		t.Logf("%d ranges: all proven in %s, one failure found in %s, the whole link's in %s",
			c.peers, prove, one, fabric)
		if prove > c.prove || one > c.one || fabric > c.fabric {
			t.Errorf("%d ranges: the limits are %s, %s and %s", c.peers, c.prove, c.one, c.fabric)
		}
	}
}

func TestOccasionalLossChangesNoVerdict(t *testing.T) {
	s := newSimulation(1)
	s.until(1, time.Minute)
	probes := 0
	s.answers = func(netip.Addr) bool { probes++; return probes%missesToEnd == 0 }
	if took := s.until(0, time.Hour); took < time.Hour {
		t.Fatalf("the link was given up after %s", took)
	}
}

func TestFlappingLinkWaitsLongerEachTimeUntilItHasHeld(t *testing.T) {
	s := newSimulation(1)
	s.until(1, time.Minute)
	flap := func() time.Duration {
		s.answers = none
		s.until(0, time.Hour)
		s.answers = all
		return s.until(1, time.Hour)
	}
	for _, hold := range []float64{2, 8, 32, 128, 300, 300} {
		if took := flap(); took.Seconds() < hold || took.Seconds() > hold+3 {
			t.Fatalf("it came back after %s, want about %g s", took, hold)
		}
	}
	s.run(forgetAfter)
	if took := flap(); took > 5*time.Second {
		t.Fatalf("after a long calm it came back after %s", took)
	}
}

func TestAnswerWithNoQuestionProvesNothing(t *testing.T) {
	s := newSimulation(1)
	for range 10 {
		s.answered(rangeOf(0).Addr(), s.now)
	}
	if s.proven != 0 {
		t.Fatal("the range is proven")
	}
}
