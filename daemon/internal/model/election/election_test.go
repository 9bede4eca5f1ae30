package election

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"
)

// machine is a node on the simulated link.
type machine struct {
	name   string
	ping   netip.Addr
	mac    net.HardwareAddr
	inputs Inputs
	// daemon is nil while none runs.
	daemon *Election
	stored Snapshot
	// A hung daemon makes no step. A machine that is cut off neither hears nor is heard, and answers no ping.
	hung, cutOff bool
	// unversioned strips its beats to the fields that have no version.
	unversioned bool
}

// link runs the elections of some nodes against a clock of its own.
type link struct {
	t         *testing.T
	now       time.Time
	machines  []*machine
	addresses map[netip.Addr]time.Time
	// loss is the share of beats that a receiver misses.
	loss   float64
	random *rand.Rand
	frames int
}

func newLink(t *testing.T, nodes, addresses int) *link {
	l := &link{
		t: t, now: time.Unix(1e9, 0), addresses: map[netip.Addr]time.Time{}, random: rand.New(rand.NewPCG(1, 1)),
	}
	for i := range addresses {
		l.addresses[netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)})] = time.Time{}
	}
	for range nodes {
		l.join()
	}
	l.run(longTurnsFor)
	return l
}

func (l *link) join() {
	i := len(l.machines)
	m := &machine{
		name: fmt.Sprintf("node%02d", i), ping: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}),
		mac:    net.HardwareAddr{byte(i)},
		inputs: Inputs{Addresses: l.addresses, MayHold: func(string, netip.Addr) bool { return true }},
	}
	l.machines = append(l.machines, m)
	l.start(m)
	l.set(func(in *Inputs) {
		in.Nodes = nil
		for _, m := range l.machines {
			in.Nodes = append(in.Nodes, m.name)
		}
	}, l.machines...)
}

func (l *link) set(change func(*Inputs), machines ...*machine) {
	for _, m := range machines {
		change(&m.inputs)
		if m.daemon != nil {
			m.daemon.SetInputs(m.inputs)
		}
	}
}

func (l *link) setHealth(h Health, machines ...*machine) {
	l.set(func(in *Inputs) { in.Health = h }, machines...)
}

// changeAll tells some machines that every address has changed now.
func (l *link) changeAll(machines ...*machine) {
	changed := maps.Clone(l.addresses)
	for a := range changed {
		changed[a] = l.now
	}
	l.set(func(in *Inputs) { in.Addresses = changed }, machines...)
}

func (l *link) allowOnly(only *machine, machines ...*machine) {
	l.set(func(in *Inputs) {
		in.MayHold = func(node string, _ netip.Addr) bool { return node == only.name }
	}, machines...)
}

func (l *link) start(m *machine) {
	m.daemon = New(m.name, m.ping, m.stored, l.now)
	m.daemon.SetInputs(m.inputs)
}

func (l *link) stop(m *machine) {
	l.send(m, m.daemon.Goodbye())
	m.stored, m.daemon = m.daemon.Snapshot(), nil
}

func (l *link) send(from *machine, b Beat) {
	if from.unversioned {
		b = Beat{Node: b.Node, Ping: b.Ping, Holds: b.Holds}
	}
	if from.cutOff || from.unversioned && len(b.Holds) == 0 {
		return
	}
	l.frames++
	for _, to := range l.machines {
		if to.daemon != nil && !to.hung && !to.cutOff && l.random.Float64() >= l.loss {
			to.daemon.Hear(b, from.mac, l.now)
		}
	}
}

func (l *link) run(d time.Duration) {
	for end := l.now.Add(d); l.now.Before(end); {
		l.now = l.now.Add(Tick)
		for _, m := range l.machines {
			if m.daemon == nil || m.hung {
				continue
			}
			actions := m.daemon.Step(l.now)
			for _, b := range actions.Beats {
				l.send(m, b)
			}
			for _, a := range actions.Ping {
				if !m.cutOff && !l.machines[a.As4()[3]].cutOff {
					m.daemon.PingAnswered(a, l.now)
				}
			}
		}
	}
}

// answers returns the machines that a client is pointed at, once for each answer.
func (l *link) answers(a netip.Addr) (at []*machine) {
	for _, m := range l.machines {
		if m.daemon == nil || m.cutOff {
			continue
		}
		if mac, answers := m.daemon.Answer(a, l.now); answers && mac == nil {
			at = append(at, m)
		} else if answers {
			at = append(at, l.machines[mac[0]])
		}
	}
	return at
}

// holders fails unless each address gets exactly one answer.
func (l *link) holders() map[netip.Addr]*machine {
	l.t.Helper()
	holders := map[netip.Addr]*machine{}
	for a := range l.addresses {
		at := l.answers(a)
		if len(at) != 1 {
			l.t.Fatalf("%s gets %d answers", a, len(at))
		}
		holders[a] = at[0]
	}
	return holders
}

func (l *link) count(m *machine) (count int) {
	l.t.Helper()
	for _, holder := range l.holders() {
		if holder == m {
			count++
		}
	}
	return count
}

// runUnmoved fails if a client is ever pointed at another machine than before.
func (l *link) runUnmoved(d time.Duration, before map[netip.Addr]*machine) {
	l.t.Helper()
	for range d / Tick {
		l.run(Tick)
		for a, holder := range before {
			for _, at := range l.answers(a) {
				if at != holder {
					l.t.Fatalf("%s moved from %s to %s", a, holder.name, at.name)
				}
			}
		}
	}
}

func TestAddressesSpreadAndStayPutWhenOthersJoin(t *testing.T) {
	l := newLink(t, 3, 90)
	for _, m := range l.machines {
		if count := l.count(m); count < 15 {
			t.Errorf("%s holds %d", m.name, count)
		}
	}
	before := l.holders()
	for range 5 {
		l.join()
	}
	l.runUnmoved(time.Minute, before)
}

func TestOnlyLostNodesAddressesMoveAndWithin3sWithOrWithoutTheAPIServer(t *testing.T) {
	for _, health := range []Health{Healthy, Stale} {
		l := newLink(t, 20, 60)
		l.setHealth(health, l.machines...)
		l.run(time.Second)
		before := l.holders()
		for _, m := range l.machines[:15] {
			m.daemon, m.cutOff = nil, true
		}
		l.run(3 * time.Second)
		for a, holder := range l.holders() {
			if !before[a].cutOff && holder != before[a] {
				t.Errorf("%s moved from %s, which is alive", a, before[a].name)
			}
		}
	}
}

func TestHolderYieldsToAHealthyNodeInTimeAndDoesNotTakeItsAddressesBack(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*link, *machine)
		within time.Duration
	}{
		"hung":     {func(_ *link, m *machine) { m.hung = true }, 15 * time.Second},
		"broken":   {func(l *link, m *machine) { l.setHealth(Broken, m) }, 15 * time.Second},
		"cordoned": {func(l *link, m *machine) { l.setHealth(Draining, m) }, 2 * time.Second},
		"stale":    {func(l *link, m *machine) { l.setHealth(Stale, m) }, time.Minute - StaleAfter},
		"stale, and it missed a change": {func(l *link, m *machine) {
			l.setHealth(Stale, m)
			l.changeAll(l.machines[1:]...)
		}, 15 * time.Second},
		"stopped": {func(l *link, m *machine) { l.stop(m) }, RestartWithin + 2*time.Second},
		"stopped, and it missed a change": {func(l *link, m *machine) {
			l.stop(m)
			l.changeAll(l.machines[1:]...)
		}, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLink(t, 3, 90)
			m := l.machines[0]
			c.fault(l, m)
			l.run(c.within)
			if count := l.count(m); count > 0 {
				t.Fatalf("it still has %d addresses", count)
			}
			after := l.holders()
			m.hung = false
			l.setHealth(Healthy, m)
			if m.daemon == nil {
				l.start(m)
			}
			l.runUnmoved(20*time.Second, after)
			l.holders()
		})
	}
}

func TestNodeThatMissedAMoveYieldsOnceAndForAll(t *testing.T) {
	l := newLink(t, 3, 30)
	l.allowOnly(l.machines[0], l.machines...)
	l.run(2 * time.Second)
	l.allowOnly(l.machines[1], l.machines[1:]...)
	l.run(time.Second)
	if count := l.count(l.machines[1]); count != 30 {
		t.Fatalf("the only node that can serve has %d addresses", count)
	}
	l.runUnmoved(time.Minute, l.holders())
}

func TestOutageThatAllShareMovesNothingEvenAcrossRestarts(t *testing.T) {
	l := newLink(t, 3, 90)
	before := l.holders()
	for _, m := range l.machines {
		l.setHealth(Stale, m)
		l.runUnmoved(5*time.Second, before)
	}
	for _, m := range l.machines {
		l.stop(m)
	}
	for _, m := range l.machines {
		l.start(m)
		l.runUnmoved(30*time.Second, before)
		l.holders()
	}
	for _, m := range l.machines {
		l.setHealth(Healthy, m)
		l.runUnmoved(10*time.Second, before)
	}
	l.holders()
}

func TestOnlyNodeThatCanServeIsAnsweredForWhileItsDaemonIsAway(t *testing.T) {
	l := newLink(t, 3, 30)
	only := l.machines[0]
	l.allowOnly(only, l.machines...)
	l.run(2 * time.Second)
	l.stop(only)
	for _, d := range []time.Duration{time.Second, 2 * RestartWithin} {
		l.run(d)
		if count := l.count(only); count != 30 {
			t.Errorf("after %s clients are pointed at it for %d addresses", d, count)
		}
	}
}

func TestNodeThatWasCutOffLeavesOneHolderAndTakesNoOthersAddress(t *testing.T) {
	l := newLink(t, 3, 90)
	before := l.holders()
	l.machines[0].cutOff = true
	l.run(time.Minute)
	l.holders()
	l.machines[0].cutOff = false
	l.run(2 * time.Second)
	if !maps.Equal(before, l.holders()) {
		t.Error("the addresses are not where they were")
	}
}

func TestResignationFreesAddressesAtOnce(t *testing.T) {
	l := newLink(t, 3, 90)
	m := l.machines[0]
	l.stop(m)
	l.send(m, Resignation(m.name, m.ping))
	l.run(time.Second)
	if count := l.count(m); count > 0 {
		t.Errorf("it still has %d addresses", count)
	}
}

func TestBeatsAtRestDoNotGrowWithTheAddressesUnlessANodeNeedsFullLists(t *testing.T) {
	l := newLink(t, 3, 4000)
	before := l.holders()
	l.frames = 0
	l.run(9 * time.Second)
	if l.frames != 90 {
		t.Errorf("three holders sent %d beats in 9 s, want 90", l.frames)
	}
	l.machines[0].unversioned = true
	l.set(func(in *Inputs) { in.Unversioned = []string{"node00"} }, l.machines[0])
	l.runUnmoved(2*time.Second, before)
	l.frames = 0
	l.run(BeatEvery)
	if l.frames < 4000/addressesPerBeat {
		t.Errorf("beside a node with unversioned beats, one round has only %d beats", l.frames)
	}
}

func TestAllNodesAgreeOnTheHoldersAfterFaultsOnALossyLink(t *testing.T) {
	l := newLink(t, 4, 100)
	for range 60 {
		l.loss = 0.2
		for range 3 {
			m := l.machines[l.random.IntN(len(l.machines))]
			switch l.random.IntN(4) {
			case 0:
				m.hung = true
			case 1:
				m.cutOff = true
			case 2:
				l.setHealth(Health(l.random.IntN(4)), m)
			default:
				l.stop(m)
				l.start(m)
			}
			l.run(time.Duration(l.random.IntN(15000)) * time.Millisecond)
		}
		l.loss = 0
		for _, m := range l.machines {
			m.hung, m.cutOff = false, false
		}
		l.setHealth(Healthy, l.machines...)
		l.run(5 * time.Second)
		for a, holder := range l.holders() {
			for _, m := range l.machines {
				if named := m.daemon.Holder(a); named != holder.name {
					t.Fatalf("%s holds %s, and %s names %q", holder.name, a, m.name, named)
				}
			}
		}
	}
}

func TestLargestBeatFitsAnEthernetFrame(t *testing.T) {
	long := netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00")
	b := Beat{
		Node: fmt.Sprintf("%0253d", 0), Ping: long, Holds: Holdings{}, Version: Version, Health: Broken,
		Count: mostAddressesPerPeer, Digest: 1<<64 - 1,
	}
	for a := long; len(b.Holds) < addressesPerBeat; a = a.Next() {
		b.Holds[a] = 1 << 32
	}
	for range standInsPerBeat {
		b.StandsInFor = append(b.StandsInFor, long)
	}
	if data, err := json.Marshal(b); err != nil || len(data) > 1400 {
		t.Errorf("it has %d bytes: %v", len(data), err)
	}
}

func TestCrashedHolderKeepsItsAddressesForKeepSilentFor(t *testing.T) {
	l := newLink(t, 3, 9)
	l.set(func(in *Inputs) { in.KeepSilentFor = 3 * time.Minute }, l.machines...)
	before, crashed := l.holders(), l.machines[0]
	crashed.daemon = nil
	l.runUnmoved(3*time.Minute-time.Second, before)
	if l.count(crashed) == 0 {
		t.Fatal("the crashed node held nothing")
	}
	l.run(5 * time.Second)
	if count := l.count(crashed); count > 0 {
		t.Errorf("it still holds %d addresses", count)
	}
}
