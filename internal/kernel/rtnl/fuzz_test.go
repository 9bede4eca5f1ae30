package rtnl

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

// FuzzParse wants no panic, and that a parsed rule is written as the same rule.
func FuzzParse(f *testing.F) {
	to := netip.MustParsePrefix("10.244.2.0/24")
	for _, seed := range [][]byte{
		Route{Dst: to, Via: to.Addr(), Table: 11200, Kind: Unicast, MTU: 1400}.Message(Create, nil).Body,
		Rule{Priority: 1120, To: to, Table: 11200, UDPPort: 4789, MinBits: 1}.Message(Create, nil).Body,
		Neighbour{Addr: to.Addr(), Link: 3, MAC: MAC{2, 1}}.Message(Create, nil).Body,
		newLink(Link{Name: "pwv1", MTU: 1500}),
		ifinfo(0, 0, 0)[:12].Add(unix.FRA_PROTOCOL),
		ifinfo(0, 0, 0)[:12].Add(unix.FRA_DPORT_RANGE, 1),
		{unix.AF_INET},
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		parseLink(message)
		parseAddr(message)
		ParseRoute(message)
		ParseNeighbour(message)
		rule, _ := ParseRule(message)
		if again, _ := ParseRule(rule.Message(Create, nil).Body); again != rule {
			t.Errorf("rule %+v is written as %+v", rule, again)
		}
	})
}
