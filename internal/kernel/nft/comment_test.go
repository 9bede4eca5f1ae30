package nft_test

import (
	"strings"
	"testing"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
)

func TestACommentStaysTextInASavedRuleset(t *testing.T) {
	h := lab.NewHost(t, "host")
	commented := func(text string) nft.Table {
		return nft.Table{Chains: []nft.Chain{{Name: "c", Rules: []nft.Rule{nft.Join(nft.Comment(text), nft.Accept())}}}}
	}
	for text, want := range map[string]string{
		"a\"\ndrop # é $x":       "a??drop # ? ?x",
		strings.Repeat("n", 400): strings.Repeat("n", 124) + "...",
	} {
		if !apply(t, h, nft.NewWriter("t"), commented(text)) || apply(t, h, nft.NewWriter("t"), commented(text)) {
			t.Errorf("%q: want one write for a new comment, and then none", text)
		}
		reloaded := h.Sh(
			`saved=$(nft list ruleset) && nft flush ruleset && echo "$saved" | nft -f - && nft list ruleset`)
		if !strings.Contains(reloaded, `accept comment "`+want+`"`) {
			t.Errorf("%q is reloaded as\n%s", text, reloaded)
		}
	}
}
