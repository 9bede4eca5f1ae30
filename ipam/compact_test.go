package ipam_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/podway/podway/ipam"
)

// The model lists every address: those after the last one in its range, and then all in the pool's order.
func TestCompactAllocatorMatchesTheModelWhileRangesComeAndGo(t *testing.T) {
	var all []ipam.Range
	for i := range byte(4) {
		all = append(all, ipam.Range{Subnet: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, i, 0}), 29)})
	}
	rapid.Check(t, func(rt *rapid.T) {
		dir, pool := t.TempDir(), ipam.Pool{all[0]}
		holders, pods := map[netip.Addr]ipam.Owner{}, 0
		var last netip.Addr
		allocate := func(t *rapid.T) {
			var rest, whole []netip.Addr
			for _, r := range pool {
				addrs := enumerate(r)
				if i := slices.Index(addrs, last); i >= 0 {
					rest = addrs[i+1:]
				}
				whole = append(whole, addrs...)
			}
			free := slices.DeleteFunc(slices.Concat(rest, whole), func(a netip.Addr) bool {
				return holders[a] != ipam.Owner{}
			})
			pods++
			owner := ipam.Owner{Network: "net", ContainerID: fmt.Sprint(pods), IfName: "eth0"}
			lease, err := open(t, dir).
				Allocate(ipam.Request{Owner: owner, Pools: []ipam.Pool{pool}, Compact: true}, count)
			if len(free) == 0 && errors.Is(err, ipam.ErrFull) {
				return
			}
			if err != nil || len(free) == 0 || lease.Addrs[0] != free[0] {
				t.Fatalf("got %v, %v; want the first of %v", lease.Addrs, err, free)
			}
			last = free[0]
			holders[last] = owner
		}
		rt.Repeat(map[string]func(*rapid.T){
			"allocate": allocate, "allocate too": allocate, "allocate more": allocate,
			"release": func(t *rapid.T) {
				addr := rapid.SampledFrom(enumerate(rapid.SampledFrom(all).Draw(t, "range"))).Draw(t, "address")
				if owner, held := holders[addr]; held {
					must(t, open(t, dir).Release(owner.Key()))
					delete(holders, addr)
				}
			},
			"change the ranges": func(t *rapid.T) {
				extra := rapid.SliceOfNDistinct(rapid.SampledFrom(all[1:]), 0, 3, rapid.ID).Draw(t, "extra")
				pool = append(ipam.Pool{all[0]}, extra...)
			},
		})
	})
}
