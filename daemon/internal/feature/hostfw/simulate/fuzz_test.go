package simulate

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
)

var packet = Packet{
	Hook: nft.Forward, From: netip.MustParseAddr("10.244.1.2"), To: netip.MustParseAddr("10.244.2.2"),
	Protocol: unix.IPPROTO_TCP, SourcePort: 49731, DestPort: 80,
}

// oneChain gives the same rules for every name, so that each jump is a loop.
type oneChain []ruleset.Rule

func (c oneChain) Chain(string) []ruleset.Rule { return c }

type fullSet struct{}

func (fullSet) KeySize() (int, error)                 { return 4, nil }
func (fullSet) Find([]byte) (*nft.ElementInfo, error) { return &nft.ElementInfo{}, nil }

// FuzzNftables wants no panic, and no rule to be blamed that cannot drop.
func FuzzNftables(f *testing.F) {
	v4, info := nft.IPv4, nlsock.Attributes(make([]byte, 160))
	for _, rule := range []nft.Rule{
		nft.Join(v4.Match(), v4.Source().Within(netip.MustParsePrefix("10.244.0.0/16")), nft.Drop()),
		nft.Join(nft.DestPort.Between(nft.Port(1), nft.Port(90)), nft.SetMark(1), nft.Jump("next")),
		nft.Join(nft.ConnState.HasAny(expr.CtStateBitNEW), v4.Dest().Dispatch("map")),
	} {
		var code nlsock.Attributes
		for _, e := range rule {
			encoded, err := expr.Marshal(unix.NFPROTO_INET, e)
			if err != nil {
				f.Fatal(err)
			}
			code = code.AddNested(unix.NFTA_LIST_ELEM, encoded)
		}
		f.Add([]byte(code))
	}
	for _, name := range []string{"tcp", "udp", "multiport", "state", "conntrack", "mark", "addrtype"} {
		var none nlsock.Attributes
		match := none.AddText(unix.NFTA_MATCH_NAME, name).Add(unix.NFTA_MATCH_REV, 0, 0, 0, 1).
			Add(unix.NFTA_MATCH_INFO, info...)
		f.Add([]byte(none.AddNested(unix.NFTA_LIST_ELEM,
			none.AddText(unix.NFTA_EXPR_NAME, "match").AddNested(unix.NFTA_EXPR_DATA, match))))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		ruleset.Comment(nft.RuleInfo{Code: code})
		rule := ruleset.ParseCode(code, func(string) ruleset.Set { return fullSet{} })
		chain := &ruleset.BaseChain{Table: nft.Inet("t"), Hook: nft.Forward, Rules: oneChain{rule}}
		canDrop := slices.ContainsFunc(rule, func(step ruleset.Step) bool {
			verdict, isVerdict := step.(ruleset.Verdict)
			_, isLookup := step.(ruleset.Lookup)
			return isVerdict && verdict.Code == ruleset.Drop || isLookup
		})
		if blocks := Send(&packet, []*ruleset.BaseChain{chain}); len(blocks) > 0 && !canDrop {
			t.Errorf("%+v is said to block", rule)
		}
	})
}

// FuzzLegacy wants no panic or endless loop, and a blamed rule to exist.
func FuzzLegacy(f *testing.F) {
	const entrySize, targetAt, nextAt, headerSize = 152, 88, 90, 112
	order := binary.NativeEndian
	drop := make([]byte, entrySize)
	order.PutUint16(drop[targetAt:], headerSize)
	order.PutUint16(drop[nextAt:], entrySize)
	order.PutUint32(drop[headerSize+32:], 1<<32-1)
	info := make([]byte, 84)
	order.PutUint32(info[56+4*unix.NF_INET_FORWARD:], entrySize) // the chain is one rule, and then its policy
	f.Add(info, slices.Concat(drop, drop))
	f.Add(info, drop[:100])
	f.Fuzz(func(t *testing.T, info, entries []byte) {
		for _, block := range Send(&packet, ruleset.ParseLegacy(nft.IPv4, info, entries)) {
			if rules := block.Chain.Rules.Chain(block.Chain.Name); block.Index >= len(rules) {
				t.Errorf("rule %d of %d is said to block", block.Index, len(rules))
			}
		}
	})
}
