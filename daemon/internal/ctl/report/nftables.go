package report

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/nftables"

	"github.com/podway/podway/internal/owned"
)

// tables has the rules and sets of Podway's tables, and the hooks of all others.
func tables(w io.Writer) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	all, err := conn.ListTables()
	chains, chainErr := conn.ListChains()
	err = errors.Join(err, chainErr)
	for _, table := range all {
		ours := table.Family == nftables.TableFamilyINet &&
			(table.Name == owned.NodeTable || strings.HasPrefix(table.Name, owned.NodeTable+"-"))
		fmt.Fprintf(w, "table %q family %d\n", table.Name, table.Family)
		for _, chain := range chains {
			if chain.Table.Name != table.Name || chain.Table.Family != table.Family {
				continue
			}
			if chain.Hooknum != nil && chain.Priority != nil {
				policy := "accept"
				if chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop {
					policy = "drop"
				}
				fmt.Fprintf(w, "  chain %q type %s hook %d priority %d policy %s\n",
					chain.Name, chain.Type, *chain.Hooknum, *chain.Priority, policy)
			} else if ours {
				fmt.Fprintf(w, "  chain %q\n", chain.Name)
			}
			if ours {
				err = errors.Join(err, chainRules(w, conn, table, chain))
			}
		}
		if ours {
			err = errors.Join(err, sets(w, conn, table))
		}
	}
	return err
}

func chainRules(w io.Writer, conn *nftables.Conn, table *nftables.Table, chain *nftables.Chain) error {
	rules, err := conn.GetRules(table, chain)
	for _, rule := range rules {
		fmt.Fprint(w, "   ")
		for _, e := range rule.Exprs {
			fmt.Fprint(w, " ", strings.TrimPrefix(fmt.Sprintf("%T", e), "*expr."),
				strings.TrimPrefix(fmt.Sprint(e), "&"))
		}
		fmt.Fprintln(w)
	}
	if err != nil {
		return fmt.Errorf("chain %s of %s: %w", chain.Name, table.Name, err)
	}
	return nil
}

func sets(w io.Writer, conn *nftables.Conn, table *nftables.Table) error {
	all, err := conn.GetSets(table)
	for _, set := range all {
		elements, readErr := conn.GetSetElements(set)
		err = errors.Join(err, readErr)
		fmt.Fprintf(w, "  set %q\n", set.Name)
		for _, e := range elements {
			fields(w, fmt.Sprintf("    %x", e.Key), "to", fmt.Sprintf("%x", e.KeyEnd), "value",
				fmt.Sprintf("%x", e.Val))
		}
	}
	if err != nil {
		return fmt.Errorf("sets of %s: %w", table.Name, err)
	}
	return nil
}
