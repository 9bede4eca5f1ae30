package testkit

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
)

var updateRulesets = flag.Bool("update", false, "rewrite the golden rulesets in testdata")

// GoldenRuleset compares one of a host's inet tables, as nft lists it, with the
// file testdata/NAME.nft, which "go test -update" rewrites. It also fails for a
// rule that has no comment.
func GoldenRuleset(t *testing.T, h *lab.Host, table, name string) {
	t.Helper()
	got := h.Run("nft", "--stateless", "list", "table", "inet", table)
	lab.Must(t, "reading the rules", h.Do(func() error {
		reader, err := nft.OpenReader()
		if err != nil {
			return err
		}
		defer reader.Close()
		rules, err := reader.Rules(nft.Inet(table), "")
		for _, rule := range rules {
			if rule.Comment == "" {
				t.Errorf("a rule in chain %s of table %s has no nft.Comment", rule.Chain, table)
			}
		}
		return err
	}))

	path := filepath.Join("testdata", name+".nft")
	if *updateRulesets {
		lab.Must(t, "making testdata", os.MkdirAll("testdata", 0o755))
		lab.Must(t, "writing the golden ruleset", os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	lab.Must(t, "reading the golden ruleset (-update writes it)", err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("table %s differs from %s, which -update rewrites (-want +got):\n%s", table, path, diff)
	}
}
