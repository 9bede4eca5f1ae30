package announce

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
)

// link runs the elections of some nodes against a clock of its own.
type link struct {
	now       time.Time
	nodes     cluster.List[*cluster.Node]
	addresses map[netip.Addr]*balancer.Address
	// daemons are those that run. A node in kernels answers pings, and one in cutOff neither hears nor is heard.
	daemons         map[string]*election
	kernels, cutOff map[string]bool
}

func newLink(nodes, addresses int) *link {
	l := &link{
		now: time.Unix(1e9, 0), addresses: map[netip.Addr]*balancer.Address{}, daemons: map[string]*election{},
		kernels: map[string]bool{}, cutOff: map[string]bool{},
	}
	for i := range addresses {
		l.addresses[netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})] = &balancer.Address{}
	}
	for range nodes {
		l.join()
	}
	l.run(youngFor)
	return l
}

func (l *link) join() {
	n := &cluster.Node{
		Name:         fmt.Sprintf("node%02d", len(l.nodes)),
		InternalIPs:  []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(len(l.nodes))})},
		Announcement: &cluster.Announcement{BalancerSubnets: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/16")}},
	}
	l.nodes = append(l.nodes, n)
	l.daemons[n.Name], l.kernels[n.Name] = newElection(n.Name, nil, l.now), true
}

func (l *link) run(d time.Duration) {
	for end := l.now.Add(d); l.now.Before(end); l.now = l.now.Add(tick) {
		for _, n := range l.nodes {
			if e := l.daemons[n.Name]; e != nil {
				l.step(n, e)
			}
		}
	}
}

func (l *link) step(n *cluster.Node, e *election) {
	e.nodes, e.addresses = l.nodes, l.addresses
	taken, ping := e.step(l.now)
	if l.cutOff[n.Name] {
		return
	}
	for _, a := range ping {
		if peer := l.nodes[a.As4()[3]].Name; l.kernels[peer] && !l.cutOff[peer] {
			e.alive[a] = l.now
		}
	}
	for name, other := range l.daemons {
		if due := len(taken) > 0 ||
			l.now.UnixNano()%int64(beatEvery) < int64(tick); due && other != e && !l.cutOff[name] {
			other.hear(beat{Node: n.Name, Ping: n.InternalIPs[0], Holds: e.held}, net.HardwareAddr{1}, l.now)
		}
	}
}

// holders fails unless exactly one node that can be heard holds each address.
func (l *link) holders(t *testing.T) map[netip.Addr]string {
	t.Helper()
	holders := map[netip.Addr]string{}
	for name, e := range l.daemons {
		for a := range e.held {
			if holders[a] != "" && !l.cutOff[name] {
				t.Fatalf("%s and %s both hold %s", name, holders[a], a)
			}
			if !l.cutOff[name] {
				holders[a] = name
			}
		}
	}
	if len(holders) != len(l.addresses) {
		t.Fatalf("%d of %d addresses are held", len(holders), len(l.addresses))
	}
	return holders
}

func TestAddressesSpreadAndStayPutWhenOthersJoin(t *testing.T) {
	l := newLink(3, 90)
	before, count := l.holders(t), map[string]int{}
	for _, name := range before {
		count[name]++
	}
	for _, n := range l.nodes {
		if count[n.Name] < 15 {
			t.Errorf("the nodes hold %v", count)
		}
	}
	for range 5 {
		l.join()
	}
	l.run(time.Minute)
	if !maps.Equal(before, l.holders(t)) {
		t.Error("an address moved")
	}
}

func TestOnlyTheLostNodesAddressesMoveAndWithin3sEvenIfItsHeirsAreLostToo(t *testing.T) {
	l := newLink(20, 60)
	before := l.holders(t)
	for _, n := range l.nodes[:15] {
		delete(l.daemons, n.Name)
		delete(l.kernels, n.Name)
	}
	l.run(2600 * time.Millisecond)
	for a, holder := range l.holders(t) {
		if l.kernels[before[a]] && holder != before[a] {
			t.Errorf("%s moved from %s, which is alive", a, before[a])
		}
	}
}

func TestRestartsMoveNothingButADaemonThatStaysAwayLosesItsAddresses(t *testing.T) {
	l := newLink(3, 30)
	before := l.holders(t)
	stopped := map[string]holdings{"node00": l.daemons["node00"].held, "node01": l.daemons["node01"].held}
	for name := range stopped {
		delete(l.daemons, name)
	}
	l.run(time.Minute)
	for name, held := range stopped {
		l.daemons[name] = newElection(name, held, l.now)
		l.run(time.Second)
	}
	l.run(time.Minute)
	if !maps.Equal(before, l.holders(t)) {
		t.Error("an address moved")
	}
	delete(l.daemons, "node00")
	l.run(restartWithin + 2*time.Second)
	l.holders(t)
}

func TestNodeThatWasCutOffLeavesOneHolderAndTakesNoOthersAddress(t *testing.T) {
	l := newLink(3, 30)
	before := l.holders(t)
	l.cutOff["node00"] = true
	l.run(time.Minute)
	l.holders(t)
	clear(l.cutOff)
	l.run(time.Second)
	if !maps.Equal(before, l.holders(t)) {
		t.Error("the addresses are not where they were")
	}
}

func FuzzFrameIsReadWithoutHarm(f *testing.F) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	for _, a := range []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")} {
		f.Add(a.Is6(), question(a, mac).payload)
		f.Add(a.Is6(), announcement(a, mac).payload)
	}
	f.Fuzz(func(t *testing.T, v6 bool, payload []byte) {
		kind := map[bool]uint16{false: typeARP, true: typeNDP}[v6]
		m := parse(frame{kind, mac, payload})
		if reply := answer(m, mac, mac); m.asked.IsValid() && reply.kind == kind && parse(reply).stated != m.asked {
			t.Errorf("the answer to %v states %v", m, parse(reply))
		}
	})
}
