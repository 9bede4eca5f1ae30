package nft_test

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type types = []nftables.SetDatatype

func addr(s string) string { return nft.Addr(netip.MustParseAddr(s)) }

// sample has a set of every shape.
func sample(members int) nft.Table {
	plain := nft.Set{Name: "plain", Key: types{nftables.TypeIPAddr}, Counter: true}
	for a := netip.MustParseAddr("10.0.0.1"); len(plain.Elements) < members; a = a.Next() {
		plain.Elements = append(plain.Elements, nft.Element{Key: nft.Addr(a)})
	}
	ranges := nft.Set{Name: "ranges", Key: types{nftables.TypeIPAddr}, Interval: true}
	for _, p := range lab.Prefixes("0.0.0.0/8", "10.1.0.0/24", "10.1.1.0/24", "10.9.9.9/32", "255.0.0.0/8") {
		ranges.Elements = append(ranges.Elements, nft.Range(p))
	}
	ports := nft.Set{Name: "ports", Key: types{nftables.TypeIPAddr, nftables.TypeInetService}, Interval: true,
		Elements: []nft.Element{
			{Key: nft.Concat(addr("10.2.0.0"), nft.Port(80)), KeyEnd: nft.Concat(addr("10.2.0.255"), nft.Port(90))},
		}}
	links := nft.Set{Name: "links", Key: types{nftables.TypeIFName}, Value: types{nftables.TypeVerdict},
		Elements: []nft.Element{
			{Key: nft.Name("pwv1"), Verdict: expr.Verdict{Kind: expr.VerdictJump, Chain: "pod"}},
		}}
	v4 := nft.IPv4
	return nft.Table{Sets: []nft.Set{plain, ranges, ports, links}, Chains: []nft.Chain{
		{Name: "in", Hook: nft.FilterHook(nft.Input, -300), Rules: []nft.Rule{
			nft.InName.Dispatch("links"),
			nft.Join(v4.Match(), v4.Source().In("plain"), nft.Drop()),
		}},
		{Name: "pod", Rules: []nft.Rule{
			nft.Join(v4.Match(), v4.Source().In("ranges"), nft.SetMark(0x400)),
			nft.Join(v4.Match(), nft.L4Proto.Is(nft.Proto(6)), nft.Fields(v4.Dest(), nft.DestPort).In("ports"),
				nft.Accept()),
		}},
	}}
}

func apply(t *testing.T, h *lab.Host, w *nft.Writer, table nft.Table) (changed bool) {
	t.Helper()
	lab.Must(t, "applying", h.Do(func() (err error) {
		changed, err = w.Apply(table)
		return err
	}))
	return changed
}

func TestASecondPassWritesNothing(t *testing.T) {
	h := lab.NewHost(t, "host")
	if !apply(t, h, nft.NewWriter("t"), sample(5000)) {
		t.Fatal("the first pass wrote nothing")
	}
	if apply(t, h, nft.NewWriter("t"), sample(5000)) {
		t.Fatal("a new writer changed a table that was right")
	}
	listing := h.Sh("nft list table inet t")
	for _, want := range []string{
		"10.0.19.136", "10.1.1.0/24", "10.2.0.0/24 . 80-90", `"pwv1" : jump pod`, "ip daddr . tcp dport @ports accept",
	} {
		if !strings.Contains(listing, want) {
			t.Errorf("the listing lacks %q", want)
		}
	}
}

func TestDamageIsRepaired(t *testing.T) {
	h := lab.NewHost(t, "host")
	w := nft.NewWriter("t")
	apply(t, h, w, sample(1))
	want := h.Sh("nft list ruleset")
	for _, damage := range []string{
		"flush ruleset", "flush table inet t", "flush set inet t ranges", "flush map inet t links",
		"add element inet t plain { 1.2.3.4 }", "delete element inet t ranges { 10.1.1.0/24 }",
		"insert rule inet t pod ip saddr { 1.1.1.1, 2.2.2.2 } drop", "add chain inet t extra",
		"add chain inet t in { policy drop; }", "add table inet t { flags dormant; }",
	} {
		h.Run("nft", damage)
		w.Forget()
		if changed, got := apply(t, h, w, sample(1)), h.Sh("nft list ruleset"); !changed || got != want {
			t.Errorf("after %q: changed is %v, and the ruleset\n%s", damage, changed, got)
		}
	}
}

func TestPartsComeAndGo(t *testing.T) {
	h := lab.NewHost(t, "host")
	w := nft.NewWriter("t")
	apply(t, h, w, sample(2))
	member := func(a string) []nft.Member { return []nft.Member{{Set: "plain", Element: nft.Element{Key: addr(a)}}} }
	lab.Must(t, "updating", w.Update(member("10.0.0.1"), member("10.0.0.7")))
	counts, err := w.Counters("plain")
	if _, ok := counts[addr("10.0.0.7")]; err != nil || !ok || len(counts) != 2 {
		t.Fatalf("after the update the set has %v (%v)", counts, err)
	}
	apply(t, h, w, nft.Table{})
	if got := h.Sh("nft list ruleset"); got != "table inet t {\n}\n" {
		t.Fatalf("an empty table lists as %q", got)
	}
	if existed, err := w.Delete(); !existed || err != nil || h.Sh("nft list ruleset") != "" {
		t.Fatalf("Delete returned %v, %v", existed, err)
	}
}

func TestDeletingATableRefusesNoPacketThatItAccepted(t *testing.T) {
	h := lab.NewHost(t, "host")
	w := nft.NewWriter("t")
	table := sample(1)
	table.Sets = append(table.Sets, nft.Set{Name: "open", Key: types{nftables.TypeIFName},
		Value:    types{nftables.TypeVerdict},
		Elements: []nft.Element{{Key: nft.Name("lo"), Verdict: expr.Verdict{Kind: expr.VerdictAccept}}}})
	table.Chains = append(table.Chains,
		nft.Chain{Name: "slow-to-delete", Rules: slices.Repeat([]nft.Rule{nft.Accept()}, 5000)},
		nft.Chain{Name: "out", Hook: nft.FilterHook(nft.Output, 0),
			Rules: []nft.Rule{nft.OutName.Dispatch("open"), nft.Drop()}})
	var conn net.PacketConn
	lab.Must(t, "listening", h.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", "127.0.0.1:0")
		return err
	}))
	defer conn.Close()
	for range 5 {
		apply(t, h, w, table)
		deleted := make(chan error, 1)
		go func() {
			_, err := w.Delete()
			deleted <- err
		}()
		refused := 0
		for len(deleted) == 0 {
			if _, err := conn.WriteTo(nil, conn.LocalAddr()); err != nil {
				refused++
			}
		}
		lab.Must(t, "deleting", <-deleted)
		if refused > 1 { // one may have been held up inside the old rules
			t.Fatalf("%d packets were refused", refused)
		}
	}
}

func TestWatchSeesOnlyOtherPrograms(t *testing.T) {
	h := lab.NewHost(t, "host")
	changes := make(chan nft.Change, 100)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	lab.Must(t, "watching", h.Do(func() error { return nft.Watch(ctx, func(c nft.Change) { changes <- c }) }))
	apply(t, h, nft.NewWriter("t"), sample(1))
	h.Sh("nft add table ip other")
	select {
	case c := <-changes:
		if c.Table != "other" {
			t.Fatalf("the first change is %+v", c)
		}
	case <-time.After(lab.Patience):
		t.Fatal("no change was seen")
	}
}
