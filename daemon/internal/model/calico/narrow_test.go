package calico

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// outcomes has all that a pass decides for each node.
func outcomes(a Addresses) map[string]string {
	_, gaining := a.Claims()
	departed, all := a.Departed(), map[string]string{}
	for name, share := range a.Shares() {
		all[name] = fmt.Sprint(share, gaining[name], departed[name])
	}
	return all
}

// disturb makes one change, as Calico, a node or the controller would.
func (a *Addresses) disturb(random *rand.Rand) {
	a.Nodes, a.Blocks = slices.Clone(a.Nodes), slices.Clone(a.Blocks)
	i := random.IntN(len(a.Nodes))
	n := *a.Nodes[i]
	switch kind := random.IntN(10); {
	case kind == 0:
		n.Announced, a.Nodes[i] = !n.Announced, &n
	case kind <= 2:
		n.Inherited, a.Nodes[i] = a.Shares()[n.Name], &n
	case kind == 3:
		writes, _ := a.For(map[string]bool{n.Name: true}).Claims()
		a.apply(writes)
	case kind == 4 && len(a.Blocks) > 0:
		a.Blocks = a.Blocks[1:]
	case kind == 5 && n.Inherited != nil:
		n.Announcement, a.Nodes[i] = &cluster.Announcement{Vacated: n.Inherited.Ranges}, &n
	default:
		cidr := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(random.IntN(8)), byte(random.IntN(4) * 64)}), 26)
		b := newBlock(cidr, a.Nodes[random.IntN(len(a.Nodes))].Name)
		if known := slices.IndexFunc(a.Blocks, func(b *Block) bool { return b.CIDR == cidr }); known >= 0 {
			b = a.Blocks[known]
		}
		holder := []*Attribute{{Owner: map[string]string{"node": n.Name}}, nil}[random.IntN(2)]
		a.apply([]*Block{b.with(map[int]*Attribute{random.IntN(64): holder})})
	}
}

func TestLookingOnlyAtTheTouchedNodesMissesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	a := Addresses{Pools: []Pool{testPool("10.244.0.0/21", 26)}}
	for i := range 7 {
		a.Nodes = append(a.Nodes, testNode(i, i%2 == 0))
	}
	const steps = 250
	known, looks := outcomes(a), 0
	for step := range steps {
		before := a
		a.disturb(random)
		touched, all := a.Touched(before)
		maps.Copy(known, outcomes(a.For(touched)))
		if want := outcomes(a); all || !maps.Equal(known, want) {
			t.Fatalf("step %d touched %v (all: %t), and leaves\n%v\nwant\n%v", step, touched, all, known, want)
		}
		looks += len(touched)
	}
	if looks > steps*len(a.Nodes)/2 {
		t.Errorf("%d changes had %d nodes looked at", steps, looks)
	}
}

func TestARangeThatIsGivenUpTouchesTheNodeAroundIt(t *testing.T) {
	home, heir := testNode(1, true), testNode(2, true)
	heir.Inherited = &cluster.Inherited{Ranges: []netip.Prefix{netip.MustParsePrefix("10.244.1.64/26")}}
	later := *heir
	later.Announcement = &cluster.Announcement{Vacated: heir.Inherited.Ranges}
	after := Addresses{Nodes: []*cluster.Node{home, &later}}
	if touched, _ := after.Touched(Addresses{Nodes: []*cluster.Node{home, heir}}); !touched[home.Name] {
		t.Errorf("only %v are touched", touched)
	}
}
