package plan_test

import (
	"flag"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Whatever a node writes about itself, another that was served keeps its range, its pods' addresses and its own.
func TestNothingThatANodeWritesCostsAnotherItsRangeOrAddress(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	claimable := rapid.SampledFrom([]netip.Addr{
		addr("10.244.1.7"), addr("10.244.2.7"), addr("10.244.2.1"), addr("192.168.1.11"), addr("192.168.2.12"),
		addr("192.168.2.66"),
	})
	rapid.Check(t, func(t *rapid.T) {
		victim := node("victim", 2, "192.168.2.12", "10.244.2.0/24", true)
		cidr := rapid.SampledFrom([]string{"10.244.66.0/24", "10.0.0.0/8"}).Draw(t, "range")
		liar := node("liar", rapid.Int64Range(0, 3).Draw(t, "created"), "192.168.2.66", cidr, true)
		liar.InternalIPs = rapid.SliceOfNDistinct(claimable, 1, 3, rapid.ID).Draw(t, "internal")
		liar.ExternalIPs = rapid.SliceOfN(claimable, 0, 2).Draw(t, "external")
		if rapid.Bool().Draw(t, "announces an uplink") {
			liar.Announcement.Underlay = claimable.Draw(t, "uplink")
		}
		in := input(self(), victim, liar)
		in.Owners = map[netip.Addr]string{victim.InternalIPs[0]: victim.Name}
		local := in.Local()
		if local.Refusal != "" {
			t.Fatal(local.Refusal)
		}
		peer := in.Peer(local, victim)
		if !peer.Ranges[0].Routed || !slices.Equal(peer.Addresses, victim.InternalIPs) {
			t.Fatalf("the victim's plan is %+v", peer)
		}
		for _, a := range in.Peer(local, liar).Addresses {
			if a != addr("192.168.2.66") {
				t.Fatalf("%s is routed to the liar", a)
			}
		}
	})
}

func TestAddressOfAStaleNodePassesToTheOneThatAnswers(t *testing.T) {
	stale := node("stale", 2, "192.168.2.12", "10.244.2.0/24", true)
	fresh := node("fresh", 3, "192.168.2.12", "10.244.3.0/24", true)
	in := input(self(), stale, fresh)
	want := func(owner *cluster.Node) {
		t.Helper()
		for _, n := range []*cluster.Node{stale, fresh} {
			if has := len(in.Peer(in.Local(), n).Addresses) > 0; has != (n == owner) {
				t.Errorf("%s has the address: %v", n.Name, has)
			}
		}
	}
	want(fresh)
	in.Owners = map[netip.Addr]string{addr("192.168.2.12"): stale.Name}
	want(stale)
	in.Silent = map[string]bool{stale.Name: true}
	want(fresh)
}

// Creation times have whole seconds, so a liar can seem the older of two Nodes.
func TestRefusalNamesTheNodeThatIsReachedAtTheAddress(t *testing.T) {
	for _, created := range []int64{1, 2, 3} {
		victim := node("victim", 2, "192.168.2.12", "10.244.2.0/24", true)
		liar := node("liar", created, "192.168.2.66", "10.244.66.0/24", true)
		liar.InternalIPs = append(liar.InternalIPs, victim.InternalIPs...)
		covering := node("covering", 4, "192.168.3.1", "192.168.2.8/29", false)
		fault := input(self(), victim, liar, covering).Check(covering, covering.Ranges[0])
		if want := "covers 192.168.2.12, the address of node victim"; fault == nil || fault.What != want {
			t.Errorf("with a liar created at %d: got %+v, want %q", created, fault, want)
		}
	}
}
