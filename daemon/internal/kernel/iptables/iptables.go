// Package iptables reads and changes what other programs wrote with iptables.
// It writes only to its nftables back end, and only what iptables can read back.
package iptables

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// Table is a table of one family as it was read, and the changes that wait for Commit.
type Table struct {
	Chains []nft.ChainInfo
	Rules  []nft.RuleInfo

	exists  bool
	table   *nftables.Table
	changes []func(*nftables.Conn) error
}

// Read returns a table, which is empty if the kernel has none of that name.
func Read(family nft.Family, name string) (*Table, error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	t := &Table{table: &nftables.Table{Family: nftables.TableFamily(family), Name: name}}
	id := nft.TableID{Family: uint8(family), Name: name}
	info, err := reader.Table(id)
	t.exists = info != nil
	if t.exists {
		t.Chains, err = reader.Chains(id)
	}
	if t.exists && err == nil {
		t.Rules, err = reader.Rules(id, "")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the table %s of %s: %w", name, Program(family), err)
	}
	return t, nil
}

// Program names a family's iptables.
func Program(family nft.Family) string {
	if family == nft.IPv6 {
		return "ip6tables"
	}
	return "iptables"
}

// Has reports whether the table has a chain whose name starts so.
func (t *Table) Has(prefix string) bool {
	return slices.ContainsFunc(t.Chains, func(c nft.ChainInfo) bool { return strings.HasPrefix(c.Name, prefix) })
}

// Drops reports whether a base chain has the policy DROP.
func (t *Table) Drops(chain string) bool {
	return slices.ContainsFunc(t.Chains, func(c nft.ChainInfo) bool { return c.Name == chain && c.PolicyDrops })
}

func (t *Table) chain(name string) *nftables.Chain {
	return &nftables.Chain{Table: t.table, Name: name}
}

func (t *Table) later(change func(*nftables.Conn)) {
	t.changes = append(t.changes, func(conn *nftables.Conn) error {
		change(conn)
		return nil
	})
}

// DeleteRule deletes one rule.
func (t *Table) DeleteRule(r nft.RuleInfo) {
	t.changes = append(t.changes, func(conn *nftables.Conn) error {
		return conn.DelRule(&nftables.Rule{Table: t.table, Chain: t.chain(r.Chain), Handle: r.Handle})
	})
}

// DeleteChains deletes the chains whose names start with one of the prefixes, and the rules that lead to them.
func (t *Table) DeleteChains(prefixes ...string) {
	doomed := func(name string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool {
			return prefix != "" && strings.HasPrefix(name, prefix)
		})
	}
	for _, r := range t.Rules {
		if !doomed(r.Chain) && doomed(Calls(r)) {
			t.DeleteRule(r)
		}
	}
	chains := slices.DeleteFunc(slices.Clone(t.Chains), func(c nft.ChainInfo) bool { return !doomed(c.Name) })
	for _, c := range chains {
		t.later(func(conn *nftables.Conn) { conn.FlushChain(t.chain(c.Name)) })
	}
	for _, c := range chains {
		t.later(func(conn *nftables.Conn) { conn.DelChain(t.chain(c.Name)) })
	}
}

// Calls returns the chain that a rule jumps to, or "".
func Calls(r nft.RuleInfo) string {
	for name, a := range r.Code.Expressions() {
		verdict := a.Get(unix.NFTA_IMMEDIATE_DATA).Get(unix.NFTA_DATA_VERDICT)
		if name == "immediate" && verdict != nil {
			return verdict.Get(unix.NFTA_VERDICT_CHAIN).Text()
		}
	}
	return ""
}

// Delete deletes the whole table.
func (t *Table) Delete() {
	if t.exists {
		t.later(func(conn *nftables.Conn) { conn.DelTable(t.table) })
	}
}

// AddChain makes a chain, and the table, unless the chain exists. It reports whether it is new.
func (t *Table) AddChain(name string, hook *nft.Hook) (added bool) {
	if slices.ContainsFunc(t.Chains, func(c nft.ChainInfo) bool { return c.Name == name }) {
		return false
	}
	t.Chains = append(t.Chains, nft.ChainInfo{Name: name, Hook: hook})
	chain := t.chain(name)
	if hook != nil {
		chain.Type, chain.Hooknum = hook.Type, new(nftables.ChainHook(hook.Point))
		chain.Priority = new(nftables.ChainPriority(hook.Priority))
	}
	t.later(func(conn *nftables.Conn) {
		conn.AddTable(t.table)
		conn.AddChain(chain)
	})
	return true
}

// Append adds a rule to the end of a chain.
func (t *Table) Append(chain string, parts ...nft.Rule) {
	t.later(func(conn *nftables.Conn) {
		conn.AddRule(&nftables.Rule{Table: t.table, Chain: t.chain(chain), Exprs: nft.Join(parts...)})
	})
}

// Commit makes all changes in one transaction, and reports whether there were any.
func (t *Table) Commit() (changed bool, err error) {
	if len(t.changes) == 0 {
		return false, nil
	}
	if err := Transact(t.changes...); err != nil {
		return false, fmt.Errorf("changing the table %s of %s: %w", t.table.Name,
			Program(nft.Family(t.table.Family)), err)
	}
	return true, nil
}
