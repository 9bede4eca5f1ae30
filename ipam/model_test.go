package ipam_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/podway/podway/ipam"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// model is the allocator done the obvious way: every address in a list.
type model struct {
	pools  [][]netip.Addr
	next   []int
	cache  ipam.Cache[int]
	leases map[ipam.Owner][]netip.Addr
}

func enumerate(r ipam.Range) (addrs []netip.Addr) {
	all := members(r.Subnet)
	if all[0].Is4() {
		all = all[:len(all)-1]
	}
	for i, a := range all {
		if i >= 2 && a != r.Gateway && (!r.Start.IsValid() || a.Compare(r.Start) >= 0) &&
			(!r.End.IsValid() || a.Compare(r.End) <= 0) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func members(p netip.Prefix) (all []netip.Addr) {
	for a := p.Addr(); p.Contains(a); a = a.Next() {
		all = append(all, a)
	}
	return all
}

func (m *model) held(a netip.Addr) bool {
	return slices.Contains(slices.Concat(slices.Collect(maps.Values(m.leases))...), a)
}

func (m *model) allocate(req ipam.Request) ([]netip.Addr, error) {
	for _, want := range req.Want {
		if !slices.Contains(slices.Concat(m.pools...), want) {
			return nil, ipam.ErrOutside
		}
	}
	if m.leases[req.Owner] != nil {
		return nil, ipam.ErrLeased
	}
	var addrs []netip.Addr
	next := slices.Clone(m.next)
pools:
	for i, pool := range m.pools {
		if len(req.Want) > 0 && slices.Contains(pool, req.Want[0]) {
			if m.held(req.Want[0]) || slices.Contains(req.Avoid, req.Want[0]) {
				return nil, ipam.ErrTaken
			}
			addrs = append(addrs, req.Want[0])
			continue
		}
		for n := range pool {
			if at := (m.next[i] + n) % len(pool); !m.held(pool[at]) && !slices.Contains(req.Avoid, pool[at]) {
				addrs, next[i] = append(addrs, pool[at]), at+1
				continue pools
			}
		}
		return nil, ipam.ErrFull
	}
	m.leases[req.Owner], m.next = addrs, next
	return addrs, nil
}

func drawPools(t *rapid.T) (pools []ipam.Pool, universe []netip.Addr) {
	// The last of each lie at the very end of their family's addresses.
	families := [][]string{
		{"10.0.0.240", "10.0.1.0", "255.255.255.240"},
		{"fd00::fff0", "fd00::1:0", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fff0"},
	}
	for _, bases := range families[:rapid.IntRange(1, 2).Draw(t, "pools")] {
		var pool ipam.Pool
		for _, base := range rapid.Permutation(bases).Draw(t, "bases")[:rapid.IntRange(1, 3).Draw(t, "ranges")] {
			addr := netip.MustParseAddr(base)
			subnet := netip.PrefixFrom(addr, addr.BitLen()-4+rapid.IntRange(0, 4).Draw(t, "narrower"))
			optional := rapid.OneOf(rapid.Just(netip.Addr{}), rapid.SampledFrom(members(subnet)))
			pool = append(pool, ipam.Range{
				Subnet: subnet, Start: optional.Draw(t, "start"), End: optional.Draw(t, "end"),
				Gateway: optional.Draw(t, "gateway"),
			})
			universe = append(universe, members(subnet)...)
		}
		pools = append(pools, pool)
	}
	return pools, universe
}

func TestAllocatorMatchesTheModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		pools, universe := drawPools(rt)
		m := &model{next: make([]int, len(pools)), leases: map[ipam.Owner][]netip.Addr{}}
		for _, pool := range pools {
			var addrs []netip.Addr
			for _, r := range pool {
				addrs = append(addrs, enumerate(r)...)
			}
			m.pools = append(m.pools, addrs)
		}
		owners := rapid.Map(rapid.IntRange(0, 11), func(i int) ipam.Owner {
			return ipam.Owner{Network: "net", ContainerID: fmt.Sprint(i / 2), IfName: fmt.Sprint("eth", i%2)}
		})
		atMostOne := rapid.OneOf(rapid.Just[[]netip.Addr](nil), rapid.SliceOfN(rapid.SampledFrom(universe), 0, 1))
		allocate := func(t *rapid.T) {
			req := ipam.Request{
				Owner: owners.Draw(t, "owner"), Pools: pools, Want: atMostOne.Draw(t, "want"),
				Avoid: atMostOne.Draw(t, "avoid"),
			}
			want, wantErr := m.allocate(req)
			if lease, err := open(t, dir).Allocate(req, count); !errors.Is(err, wantErr) ||
				!slices.Equal(lease.Addrs, want) {
				t.Fatalf("got %v, %v; want %v, %v", lease.Addrs, err, want, wantErr)
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"allocate": allocate, "allocate too": allocate,
			"release": func(t *rapid.T) {
				owner := owners.Draw(t, "owner")
				delete(m.leases, owner)
				must(t, open(t, dir).Release(owner.Key()))
			},
			"prune": func(t *rapid.T) {
				id := owners.Draw(t, "owner").ContainerID
				maps.DeleteFunc(m.leases, func(o ipam.Owner, _ []netip.Addr) bool { return o.ContainerID == id })
				must(t, open(t, dir).Prune(func(_ ipam.Key, l *ipam.Lease[int]) bool {
					return l.Owner.ContainerID == id
				}))
			},
			"": func(t *rapid.T) { m.compare(t, open(t, dir), pools) },
		})
	})
}

func (m *model) compare(t *rapid.T, store *ipam.Store[int], pools []ipam.Pool) {
	leases, damaged, err := store.List(&m.cache)
	if err != nil || len(damaged) > 0 || len(leases) != len(m.leases) {
		t.Fatalf("listed %v, %v, %v; want %v", leases, damaged, err, m.leases)
	}
	for _, lease := range leases {
		if !slices.Equal(lease.Addrs, m.leases[lease.Owner]) || lease.Detail != len(pools) {
			t.Fatalf("listed %v; want %v", lease, m.leases[lease.Owner])
		}
	}
	if changed, err := store.Mend(leases); changed || err != nil {
		t.Fatalf("there was something to repair: %v", err)
	}
	for _, r := range slices.Concat(pools...) {
		all := enumerate(r)
		size, held := len(all), len(slices.DeleteFunc(all, func(a netip.Addr) bool { return !m.held(a) }))
		if used, err := store.Used(r); err != nil || int(used) != held || int(r.Size()) != size {
			t.Fatalf("%s: %d of %d used, %v; want %d of %d", r, used, r.Size(), err, held, size)
		}
	}
}
