package allocator

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/lab"
)

func newLedger(t *testing.T, bitsV4 int, cidrs ...string) *ledger {
	t.Helper()
	book, err := (&Task{bitsV4: bitsV4, bitsV6: 64}).ledger(task.Settings{ClusterCIDRs: lab.Prefixes(cidrs...)})
	lab.Must(t, "reading the options", err)
	return book
}

func wantPlan(t *testing.T, book *ledger, want string, nodes ...*cluster.Node) {
	t.Helper()
	grants, starved := book.plan(&task.Cluster{Nodes: cluster.NewList(nodes)})
	var got []string
	for _, g := range grants {
		got = append(got, fmt.Sprint(g.node, g.ranges))
	}
	for _, p := range starved {
		got = append(got, p.Peer+" waits")
	}
	if text := strings.Join(got, ", "); text != want {
		t.Errorf("got %q, want %q", text, want)
	}
}

func TestRangeStaysPromisedUntilTheWatchShowsIt(t *testing.T) {
	book := newLedger(t, 24, "10.0.0.0/23")
	young, old, oldest := &cluster.Node{Name: "young", Created: 3}, &cluster.Node{Name: "old", Created: 2},
		&cluster.Node{Name: "oldest"}
	wantPlan(t, book, "old[10.0.0.0/24], young[10.0.1.0/24]", young, old)
	wantPlan(t, book, "old[10.0.0.0/24], young[10.0.1.0/24], oldest waits", young, old, oldest)
	wantPlan(t, book, "oldest[10.0.0.0/24], young[10.0.1.0/24]", young, oldest)
}

func TestPromiseEndsWhenItsRangeIsTaken(t *testing.T) {
	book, a := newLedger(t, 24, "10.0.0.0/16"), &cluster.Node{Name: "a"}
	wantPlan(t, book, "a[10.0.0.0/24]", a)
	wantPlan(t, book, "a[10.0.1.0/24]", a, &cluster.Node{Name: "b", Ranges: lab.Prefixes("10.0.0.0/25")})
}

func TestFreedRangeIsHandedOutLast(t *testing.T) {
	book := newLedger(t, 24, "255.255.252.0/22") // its end is the end of all addresses
	for i, want := range []int{252, 253, 254, 255, 252} {
		name := fmt.Sprint("n", i)
		wantPlan(t, book, fmt.Sprintf("%s[255.255.%d.0/24]", name, want), &cluster.Node{Name: name})
	}
}

func TestNodeGetsBothFamiliesOrNone(t *testing.T) {
	wantPlan(t, newLedger(t, 24, "fd00::/8", "10.0.0.0/24"), "a[fd00::/64 10.0.0.0/24], b waits",
		&cluster.Node{Name: "a"}, &cluster.Node{Name: "b"})
}

// The model tries every range of the pool against everything in use.
func TestGrantsMatchANaiveModel(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		somewhere := func(bits int) netip.Prefix {
			return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(random.IntN(20)), byte(random.IntN(256))}),
				bits).Masked()
		}
		book := newLedger(t, 24, "10.0.0.0/20")
		book.reserved = []netip.Prefix{somewhere(23 + random.IntN(9))}
		service := somewhere(21 + random.IntN(12))
		used := []netip.Prefix{book.reserved[0], service}
		var nodes []*cluster.Node
		waiting := 0
		for i := range random.IntN(10) {
			internal, external := somewhere(32), somewhere(32)
			n := &cluster.Node{
				Name: fmt.Sprint(i), InternalIPs: []netip.Addr{internal.Addr()},
				ExternalIPs: []netip.Addr{external.Addr()},
			}
			if random.IntN(3) == 0 {
				n.Ranges = []netip.Prefix{somewhere(22 + random.IntN(5))}
			} else {
				waiting++
			}
			nodes, used = append(nodes, n), append(append(used, internal, external), n.Ranges...)
		}
		var want, got []netip.Prefix
		for i := range byte(16) {
			if r := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, i}), 24); len(want) < waiting &&
				!slices.ContainsFunc(used, r.Overlaps) {
				want = append(want, r)
			}
		}
		view := &task.Cluster{Nodes: cluster.NewList(nodes)}
		view.Services.Ranges = []cluster.ServiceRange{{Prefix: service}}
		grants, starved := book.plan(view)
		for _, g := range grants {
			got = append(got, g.ranges...)
		}
		if !slices.Equal(got, want) || len(starved) != waiting-len(want) {
			t.Fatalf("seed %d: got %v and %d left waiting, want %v for %d nodes",
				seed, got, len(starved), want, waiting)
		}
	}
}
