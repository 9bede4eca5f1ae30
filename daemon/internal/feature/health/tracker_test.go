package health

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/plan/plantest"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// simulation runs a tracker against a clock and a network of its own. Peers are numbered from 0.
type simulation struct {
	*tracker
	now time.Time
	// up says whether a peer answers at its own address, and passes whether it does on its path.
	up, passes func(peer int) bool
	packets    int
}

func all(int) bool  { return true }
func none(int) bool { return false }

func newSimulation(peers int, readiness cluster.Readiness) *simulation {
	nodes := []*cluster.Node{plantest.Self()}
	for i := range peers {
		n := plantest.Node(fmt.Sprintf("peer%04d", i), 2, fmt.Sprintf("172.16.%d.%d", i/256, i%256),
			fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256), true)
		n.Readiness = readiness
		nodes = append(nodes, n)
	}
	in := plantest.Input(nodes...)
	in.VXLANPort = 4789
	s := &simulation{tracker: newTracker(), now: time.Unix(1e9, 0), up: all, passes: all}
	s.network = &plan.Network{Settings: in.Settings, Local: in.Local()}
	for _, n := range nodes[1:] {
		s.network.Peers = append(s.network.Peers, in.Peer(s.network.Local, n))
	}
	return s
}

// until returns how long it takes until the problems pass a test, or limit.
func (s *simulation) until(limit time.Duration, done func([]problem.Problem) bool) time.Duration {
	began := s.now
	for !done(s.problems(s.now)) && s.now.Sub(began) < limit {
		due, again := s.next(s.now)
		if due.path.IsValid() {
			b := due.path.As4()
			peer := int(b[1]-128)*256 + int(b[2])
			s.deliver(due.node, s.up(peer))
			s.deliver(due.path, s.up(peer) && s.passes(peer))
		}
		s.now = s.now.Add(again)
	}
	return s.now.Sub(began)
}

func (s *simulation) deliver(to netip.Addr, answers bool) {
	if !to.IsValid() {
		return
	}
	s.packets++
	if answers {
		s.answered(to, s.now)
	}
}

func (s *simulation) run(d time.Duration) {
	s.until(d, func([]problem.Problem) bool { return false })
}

func saying(words string) func([]problem.Problem) bool {
	return func(problems []problem.Problem) bool { return strings.Contains(fmt.Sprint(problems), words) }
}

func well(problems []problem.Problem) bool { return len(problems) == 0 }

func TestAnyOneCutAmongAHundredIsNamedInTimeAndClears(t *testing.T) {
	for name, up := range map[string]func(int) bool{"all up": all, "most down": func(i int) bool { return i%3 == 0 }} {
		var slowest time.Duration
		for cut := 0; cut < 100; cut += 3 {
			s := newSimulation(100, cluster.Unreported)
			s.up = up
			s.run(time.Minute)
			s.passes = func(peer int) bool { return peer != cut }
			slowest = max(slowest, s.until(time.Hour, saying(fmt.Sprintf("peer%04d is up", cut))))
			s.passes = all
			if took := s.until(time.Hour, well); took > 6*time.Second {
				t.Errorf("%s: the problem cleared after %s", name, took)
			}
		}
		t.Logf("%s: the slowest took %s", name, slowest)
		if slowest > 30*time.Second {
			t.Errorf("%s: it took %s", name, slowest)
		}
	}
}

func TestCutOfAllPeersIsNamedInTimeAtEverySizeAndAtAFixedRate(t *testing.T) {
	for _, peers := range []int{2, 100, 5000} {
		s := newSimulation(peers, cluster.Ready)
		s.run(10 * time.Minute)
		s.passes, s.packets = none, 0
		took := s.until(time.Hour, saying("none answers through the tunnel: open UDP port 4789"))
		t.Logf("%d peers: found in %s, with %d packets", peers, took, s.packets)
		if took > 30*time.Second || float64(s.packets) > 20*took.Seconds() {
			t.Errorf("%d peers: it took %s and %d packets", peers, took, s.packets)
		}
		s.run(10 * time.Minute)
		if problems := s.problems(s.now); len(problems) > mostSuspects+1 {
			t.Errorf("%d peers raise %d problems", peers, len(problems))
		}
	}
}

func TestPeersThatAreDownRaiseNoProblemUnlessKubernetesKeepsHearingFromThem(t *testing.T) {
	for readiness, cut := range map[cluster.Readiness]bool{
		cluster.Unreported: false, cluster.NotReady: false, cluster.Ready: true,
	} {
		s := newSimulation(20, readiness)
		s.run(time.Minute)
		s.up = none
		took := s.until(time.Hour, saying("4789"))
		if took < readyOutlives || cut != (took < time.Hour) {
			t.Errorf("with readiness %d a problem came after %s", readiness, took)
		}
	}
}

func TestShortSilenceAndLossAreNoCut(t *testing.T) {
	s := newSimulation(3, cluster.Ready)
	s.run(time.Minute)
	for range 20 {
		s.passes = none
		if took := s.until(7*time.Second, saying("4789")); took < 7*time.Second {
			t.Fatalf("a silence of %s is a cut", took)
		}
		s.passes = all
		s.run(3 * time.Second)
	}
}

func TestStartingNodeIsCutOffOnlyIfPeersAreUpAndNoneAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		up, passes func(int) bool
		cutOff     bool
	}{
		"all cut":     {all, none, true},
		"all down":    {none, none, false},
		"one answers": {all, func(i int) bool { return i == 2 }, false},
	} {
		s := newSimulation(3, cluster.Ready)
		s.up, s.passes = c.up, c.passes
		s.run(firstImpression)
		for range 300 {
			if s.mayBeCutOff(s.now) != c.cutOff {
				t.Fatalf("%s: after %s it is cut off: %v", name, s.now.Sub(s.began), !c.cutOff)
			}
			s.run(pace)
		}
	}
}
