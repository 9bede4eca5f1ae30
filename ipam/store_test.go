package ipam_test

import (
	"errors"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/podway/podway/ipam"
)

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t failer, dir string) *ipam.Store[int] {
	t.Helper()
	store, err := ipam.Open[int](dir, "net", "test")
	must(t, err)
	return store
}

func count(addrs []netip.Addr) int { return len(addrs) }

func request(id, subnet string) ipam.Request {
	return ipam.Request{
		Owner: ipam.Owner{Network: "net", ContainerID: id, IfName: "eth0"},
		Pools: []ipam.Pool{{{Subnet: netip.MustParsePrefix(subnet)}}},
	}
}

func TestHugeRangeCostsNoMoreThanASmallOne(t *testing.T) {
	allocations := func(subnet string) float64 {
		store, req := open(t, t.TempDir()), request("a", subnet)
		return testing.AllocsPerRun(20, func() {
			_, err := store.Allocate(req, count)
			must(t, errors.Join(err, store.Ready(req.Pools), store.Release(req.Owner.Key())))
		})
	}
	small := allocations("10.0.0.0/24")
	for subnet, size := range map[string]int64{
		"10.0.0.0/8": 1<<24 - 3, "fd00::/66": 1<<62 - 2, "fd00::/64": math.MaxInt64, "fd00::/48": math.MaxInt64,
	} {
		if got := allocations(subnet); got > 1.2*small {
			t.Errorf("%s takes %v allocations, and a /24 takes %v", subnet, got, small)
		}
		if got := request("a", subnet).Pools[0][0].Size(); got != size {
			t.Errorf("%s has size %d, want %d", subnet, got, size)
		}
	}
}

func TestDamagedLeaseKeepsItsAddressUntilReleased(t *testing.T) {
	dir := t.TempDir()
	store, a, b := open(t, dir), request("a", "10.0.0.0/30"), request("b", "10.0.0.0/30")
	_, err := store.Allocate(a, count)
	must(t, err)
	must(t, os.Truncate(filepath.Join(dir, "networks", "net", "10.0.0.2"), 5))
	_, err = store.Mend(nil)
	must(t, err)
	if _, err := store.Get(a.Owner.Key()); !errors.Is(err, ipam.ErrDamaged) {
		t.Errorf("Get: %v", err)
	}
	if _, err := store.Allocate(b, count); !errors.Is(err, ipam.ErrFull) {
		t.Errorf("Allocate: %v", err)
	}
	must(t, store.Release(a.Owner.Key()))
	_, err = store.Allocate(b, count)
	must(t, err)
}

func TestNamesCannotLeaveTheStore(t *testing.T) {
	for _, network := range []string{"", "..", "a/b"} {
		if _, err := ipam.Open[int](t.TempDir(), network, "test"); err == nil {
			t.Errorf("network %q was accepted", network)
		}
	}
}

func TestCacheNoticesAChangedLease(t *testing.T) {
	store, cache := open(t, t.TempDir()), new(ipam.Cache[int])
	lease, err := store.Allocate(request("a", "10.0.0.0/24"), count)
	must(t, err)
	for lease.Detail = range 4 {
		must(t, store.Put(lease))
		time.Sleep(time.Duration(lease.Detail%2) * 30 * time.Millisecond) // only older files are cached
		for range 2 {
			if leases, _, err := store.List(cache); err != nil || len(leases) != 1 || leases[0].Detail != lease.Detail {
				t.Fatalf("got %v, %v; want %v", leases, err, lease)
			}
		}
	}
}

func TestAClaimWithoutALeaseIsFoundBehindALongRun(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	for i := range 61 {
		_, err := store.Allocate(request(strconv.Itoa(i), "10.0.0.0/26"), count)
		must(t, err)
	}
	// What a Release leaves when it is killed half way.
	must(t, os.Remove(filepath.Join(dir, "networks", "net", string(request("41", "10.0.0.0/26").Owner.Key())+".test")))
	lease, err := store.Allocate(request("last", "10.0.0.0/26"), count)
	if want := netip.MustParseAddr("10.0.0.43"); err != nil || lease.Addrs[0] != want {
		t.Fatalf("got %v, %v; want %s", lease.Addrs, err, want)
	}
}
