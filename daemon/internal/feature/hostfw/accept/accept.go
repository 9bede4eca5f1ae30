// Package accept keeps Podway's accept rules at the end of an iptables FORWARD or
// INPUT chain whose policy is DROP. It touches no other rule or chain.
package accept

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/internal/kernel/nft"
)

// A rule is known by its comment, which is all that survives iptables-restore unchanged.
const commentPrefix = "podway: "

// Rules are matches by their description. They may use only what iptables can translate back.
type Rules map[string]nft.Rule

// Opens reports whether a chain is one that can get rules.
func Opens(c *ruleset.BaseChain) bool {
	return !c.Legacy && c.IsIptables() && c.Table.Name == ruleset.FilterTable && c.PolicyDrops
}

// Apply gives each family's chain of one name exactly its rules, and names the chains that it changed.
func Apply(chain string, rules func(nft.Family) Rules) (changed []string, err error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for _, f := range nft.Families {
		name := chain + " chain of " + iptables.Program(f)
		wrote, applyErr := apply(reader, f, chain, rules(f))
		if errors.Is(applyErr, unix.ENOENT) { // flushed meanwhile
			wrote, applyErr = apply(reader, f, chain, rules(f))
		}
		if applyErr != nil {
			err = errors.Join(err, fmt.Errorf("updating the accept rules in the %s: %w", name, applyErr))
		} else if wrote {
			changed = append(changed, name)
		}
	}
	return changed, err
}

func apply(reader *nft.Reader, f nft.Family, name string, want Rules) (wrote bool, err error) {
	id := nft.TableID{Family: uint8(f), Name: ruleset.FilterTable}
	info, err := reader.Chain(id, name)
	base := ruleset.FilterChain(info)
	if err != nil || base == nil {
		return false, err
	}
	missing := maps.Clone(want)
	if !Opens(base) {
		missing = nil
	}
	present, err := reader.Rules(id, base.Name)
	if err != nil {
		return false, err
	}
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	table := &nftables.Table{Family: nftables.TableFamily(f), Name: id.Name}
	chain := &nftables.Chain{Table: table, Name: base.Name}
	for _, rule := range present {
		what, ours := strings.CutPrefix(ruleset.Comment(rule), commentPrefix)
		if !ours {
			continue
		}
		if missing[what] != nil {
			delete(missing, what)
			continue
		}
		wrote = true
		if err := conn.DelRule(&nftables.Rule{Table: table, Chain: chain, Handle: rule.Handle}); err != nil {
			return false, err
		}
	}
	for _, what := range slices.Sorted(maps.Keys(missing)) {
		wrote = true
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: nft.Join(missing[what], nft.Rule{&expr.Counter{}}, nft.Accept()),
			UserData: userdata.AppendString(nil, userdata.TypeComment, commentPrefix+what),
		})
	}
	return wrote, conn.Flush()
}
