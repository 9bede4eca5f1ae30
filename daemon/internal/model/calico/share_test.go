package calico

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/ips"
)

func testNode(i int, announced bool) *cluster.Node {
	end := cluster.ForeignEnd{Addr: netip.AddrFrom4([4]byte{10, 9, 9, byte(i)})}
	return &cluster.Node{
		Name: fmt.Sprint("n", i), Announced: announced, Foreign: &cluster.Foreign{V4: end},
		Ranges:      []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", i))},
		InternalIPs: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})},
	}
}

func testPool(cidr string, blockSize int) Pool {
	return Pool{Spec: PoolSpec{CIDR: netip.MustParsePrefix(cidr), BlockSize: blockSize, VXLANMode: "Always"}}
}

func (a *Addresses) apply(writes []*Block) {
	for _, b := range writes {
		a.Blocks = append(slices.DeleteFunc(a.Blocks, func(old *Block) bool { return old.CIDR == b.CIDR }), b)
	}
}

func holds(ranges []netip.Prefix, addr netip.Addr) bool { return plan.Within(ips.Single(addr), ranges) }

// Calico has issued addresses at random, and some nodes have moved.
func TestEveryAddressHasOneOwnerAndNoneIsTakenFromAPod(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		a := Addresses{Pools: []Pool{testPool("10.244.0.0/22", 23+random.IntN(5))}}
		for i := range 4 {
			a.Nodes = append(a.Nodes, testNode(i, random.IntN(2) == 0))
		}
		pods := map[netip.Addr]string{}
		for _, cidr := range a.blocksOver(a.Pools[0].Spec.CIDR) {
			b, changes := newBlock(cidr, a.Nodes[random.IntN(4)].Name), map[int]*Attribute{}
			for _, s := range b.slots() {
				if random.IntN(8) == 0 {
					pods[s.addr] = cmp.Or([]string{a.Nodes[random.IntN(4)].Name, ""}[random.IntN(2)], b.host())
					owner := map[string]string{"node": pods[s.addr]}
					changes[s.ordinal] = &Attribute{Handle: s.addr.String(), Owner: owner}
				}
			}
			if random.IntN(3) > 0 {
				a.apply([]*Block{b.with(changes)})
				continue
			}
			maps.DeleteFunc(pods, func(addr netip.Addr, _ string) bool { return cidr.Contains(addr) })
		}
		writes, _ := a.Claims()
		a.apply(writes)
		if again, _ := a.Claims(); len(again) > 0 {
			t.Errorf("seed %d: a second pass writes %d blocks", seed, len(again))
		}
		checkShares(t, a, pods)
	}
}

func checkShares(t *testing.T, a Addresses, pods map[netip.Addr]string) {
	shares := a.Shares()
	for _, home := range a.Nodes {
		for addr := home.Ranges[0].Addr(); home.Ranges[0].Contains(addr); addr = addr.Next() {
			var routed, granted []string
			for name, share := range shares {
				if holds(share.Ranges, addr) {
					routed = append(routed, name)
				}
				if holds(share.Granted, addr) {
					granted = append(granted, name)
				}
			}
			want := fmt.Sprint(routed[:min(len(routed), 1)], []string{})
			if node, isPod := pods[addr]; isPod {
				want = fmt.Sprint([]string{node}, []string{})
			} else if home.Announced {
				want = fmt.Sprint([]string{}, []string{home.Name})
			}
			if got := fmt.Sprint(routed, granted); got != want {
				t.Fatalf("%s is routed and granted to %s, want %s", addr, got, want)
			}
		}
	}
	for _, share := range shares {
		if slices.ContainsFunc(share.Ranges, func(r netip.Prefix) bool { return r.Bits() <= 24 }) {
			t.Fatalf("one of %v would not win over a podCIDR", share.Ranges)
		}
	}
}

func TestANewNodeGetsAPoolAndATunnelAndGivesThemBack(t *testing.T) {
	n := testNode(1, true)
	n.Foreign = nil
	a := Addresses{Nodes: []*cluster.Node{n}, Pools: []Pool{testPool("172.20.0.0/16", 26)}}
	a.Pools = append(a.Pools, MissingPools(a.Nodes, a.Pools)...)
	writes, _ := a.Claims()
	a.apply(writes)
	n.Inherited = a.Shares()[n.Name]
	end := Recognise(n.Name, Annotations(n, n.Inherited)).V4
	got := fmt.Sprint(len(writes), a.Pools[1].Spec.Disabled, end.Addr, end.Public)
	if got != "4 true 10.244.1.255 192.0.2.1" {
		t.Errorf("got %s", got)
	}

	n.Announced = false
	a.apply(a.Release(n.Name, []netip.Addr{netip.MustParseAddr("10.244.1.7")}))
	n.Announced = true
	if got := fmt.Sprint(a.Shares()[n.Name].Granted); got != "[10.244.1.1/32 10.244.1.7/32]" {
		t.Errorf("only a pod's address and its gateway should stay, but %s do", got)
	}

	a.apply(a.Release(n.Name, nil))
	if got := fmt.Sprint(a.Shares()[n.Name].Granted); got != "[10.244.1.1/32]" {
		t.Errorf("only the source of masqueraded connections should stay, but %s do", got)
	}
	n.Announced = false
	if departed := a.Departed(); len(departed) > 0 {
		t.Errorf("the pods of %v would be listed for ever", departed)
	}
	n.Announced = true

	gone := a
	gone.Nodes = nil
	a.apply(gone.Release(n.Name, nil))
	if got := a.Shares()[n.Name].Granted; len(got) > 0 {
		t.Errorf("a deleted Node still has %s", got)
	}
}

func TestAMovedNodeKeepsItsShareWhileCalicoIsUninstalled(t *testing.T) {
	home, other := testNode(1, true), testNode(2, true)
	pod := map[int]*Attribute{5: {Handle: "h", Owner: map[string]string{"node": other.Name}}}
	a := Addresses{
		Nodes: []*cluster.Node{home, other}, Pools: []Pool{testPool("10.244.0.0/16", 26)},
		Blocks: []*Block{newBlock(netip.MustParsePrefix("10.244.1.0/26"), other.Name).with(pod)},
	}
	writes, _ := a.Claims()
	a.apply(writes)
	home.Inherited, other.Inherited = a.Shares()[home.Name], a.Shares()[other.Name]
	a.Blocks = nil
	writes, _ = a.Claims()
	a.apply(writes)
	if after := a.Shares(); !holds(after[other.Name].Ranges, netip.MustParseAddr("10.244.1.5")) ||
		holds(after[home.Name].Granted, netip.MustParseAddr("10.244.1.5")) ||
		!holds(after[home.Name].Granted, netip.MustParseAddr("10.244.1.6")) {
		t.Errorf("the shares are now %s and %s", after[home.Name], after[other.Name])
	}
}
