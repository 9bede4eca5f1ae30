package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

var subnet = []netip.Prefix{netip.MustParsePrefix("192.168.1.0/24")}

// viewOf has twelve nodes with BGP, the youngest first. The first three are on a LAN, and the second is excluded.
func viewOf(t *testing.T, annotation string) *View {
	var s Settings
	if err := s.Ranges.Set("192.168.1.192/26,198.51.100.0/24,10.244.0.0/24,fd00::/120"); err != nil {
		t.Fatal(err)
	}
	if err := s.BalancerRanges.Set("192.168.1.250-252"); err != nil {
		t.Fatal(err)
	}
	topology := &Topology{Self: "n00", Reserved: merge(nil, []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")})}
	for i := range 12 {
		m := &Member{Name: fmt.Sprintf("n%02d", i), Created: int64(-i), Excluded: i == 1, NotReady: i == 11}
		m.Offer.BGP = true
		if i < 3 {
			m.Offer.Subnets = subnet
		}
		topology.Members = append(topology.Members, m)
	}
	topology.Members[5].Offer.Addresses = []netip.Addr{netip.MustParseAddr("192.168.1.205")}
	own := cluster.EgressOffer{Subnets: subnet, BGP: true}
	return NewView(s, topology, own, map[string]Annotation{"shop": {Set: true, Text: annotation}})
}

func TestAnnotationIsReadOrRefusedAsAWhole(t *testing.T) {
	for text, want := range map[string]string{
		"192.168.1.200":                "[192.168.1.200]",
		" FD00::1 ,\n192.168.1.200,\n": "[fd00::1 192.168.1.200]",
		"":                             "no address",
		"192.168.1.200,192.168.1.201":  "more than one address of a family",
		"192.168.1.200,fd01::1":        "fd01::1 is outside the egress ranges",
		"192.168.1.200/32":             "not a unicast IP address",
		"192.168.1.251":                "LoadBalancer ranges",
		"192.168.1.255":                "broadcast address",
		"10.244.0.9":                   "pod range",
	} {
		got := viewOf(t, text).Namespaces["shop"]
		if (got.Refusal == "") == (got.Addrs == nil) || !strings.Contains(fmt.Sprint(got.Addrs, got.Refusal), want) {
			t.Errorf("%q gives %v and the refusal %q, want %q", text, got.Addrs, got.Refusal, want)
		}
	}
}

func TestWhoMayHoldAnAddress(t *testing.T) {
	for text, want := range map[string]string{
		"192.168.1.205": "link [n05]",
		"192.168.1.200": "lan [n00 n02]",
		"198.51.100.1":  "bgp [n03 n04 n05 n06 n07 n08 n09 n10]",
	} {
		v, a := viewOf(t, text), netip.MustParseAddr(text)
		if got := fmt.Sprint(v.Addresses[a].Via, " ", v.Candidates(a)); got != want {
			t.Errorf("%s: got %s, want %s", a, got, want)
		}
	}
}

// Among so many addresses, some hashes collide.
func TestEachAddressHasANumberAndAMACOfItsOwn(t *testing.T) {
	var addrs []netip.Addr
	for v4, v6 := netip.MustParseAddr("10.0.0.0"), netip.MustParseAddr("fd00::"); len(addrs) < 20000; {
		addrs, v4, v6 = append(addrs, v4, v6), v4.Next(), v6.Next()
	}
	numbers, macs := map[uint32]bool{}, map[MAC]bool{}
	for a, n := range Numbers(slices.Concat(addrs, addrs)) {
		numbers[n], macs[AddressMAC(a)] = true, true
		if AddressMAC(a)[0]&1 == 0 {
			t.Fatalf("the MAC of %s is not multicast, so a holder with no rules would forward its packets", a)
		}
	}
	if len(numbers) != len(addrs) || len(macs) != len(addrs) {
		t.Errorf("%d addresses have %d numbers and %d MACs", len(addrs), len(numbers), len(macs))
	}
}
