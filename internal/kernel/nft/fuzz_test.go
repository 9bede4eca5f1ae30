package nft

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// FuzzParse feeds the parsers what another program may have stored in the kernel.
func FuzzParse(f *testing.F) {
	rule := Inet("t").request().AddText(unix.NFTA_RULE_CHAIN, "c")
	f.Add([]byte(rule.Add(unix.NFTA_RULE_USERDATA, ruleUserData("text", "print")...)), "text")
	f.Add([]byte(Inet("t").request().Add(unix.NFTA_RULE_USERDATA, 0, 200, 'x')), "\"\n")
	f.Fuzz(func(t *testing.T, message []byte, text string) {
		table, a := splitMessage(message)
		parseTable(table, a)
		parseChain(table, a)
		parseSet(table, a)
		parseElements(table, a)
		for range parseRule(table, a).Code.Expressions() {
		}

		_, want := Comment(text).split()
		got := parseRule(table, nlsock.Attributes{}.Add(unix.NFTA_RULE_USERDATA, ruleUserData(want, "print")...))
		if got.Comment != want || got.print != "print" {
			t.Errorf("comment %q reads back as %q with fingerprint %q", want, got.Comment, got.print)
		}
	})
}
