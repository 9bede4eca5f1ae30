package report

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// tables has the rules and sets of Podway's tables, and the hooks of all others.
func tables(w io.Writer) error {
	reader, err := nft.OpenReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	all, err := reader.Tables()
	chains, chainErr := reader.Chains(nft.TableID{})
	err = errors.Join(err, chainErr)
	for _, table := range all {
		ours := table.TableID == nft.Inet(table.Name) && slices.Contains(owned.Tables(), table.Name)
		fmt.Fprintf(w, "table %q family %d\n", table.Name, table.Family)
		for _, chain := range chains {
			if chain.Table != table.TableID {
				continue
			}
			if chain.Hook != nil {
				policy := "accept"
				if chain.PolicyDrops {
					policy = "drop"
				}
				fmt.Fprintf(w, "  chain %q type %s hook %d priority %d policy %s\n",
					chain.Name, chain.Hook.Type, chain.Hook.Point, chain.Hook.Priority, policy)
			} else if ours {
				fmt.Fprintf(w, "  chain %q\n", chain.Name)
			}
			if ours {
				err = errors.Join(err, chainRules(w, reader, chain))
			}
		}
		if ours {
			err = errors.Join(err, sets(w, reader, table.TableID))
		}
	}
	return err
}

// chainRules gives each rule's comment, then its expressions with their netlink attributes by number.
func chainRules(w io.Writer, reader *nft.Reader, chain nft.ChainInfo) error {
	rules, err := reader.Rules(chain.Table, chain.Name)
	if err != nil {
		return fmt.Errorf("chain %s of %s: %w", chain.Name, chain.Table.Name, err)
	}
	for _, rule := range rules {
		fmt.Fprintf(w, "    rule %q\n", rule.Comment)
		for name, attributes := range rule.Code.Expressions() {
			fmt.Fprint(w, "      ", name)
			for kind, value := range attributes.All() {
				fmt.Fprintf(w, " %d=%x", kind, []byte(value))
			}
			fmt.Fprintln(w)
		}
	}
	return nil
}

func sets(w io.Writer, reader *nft.Reader, table nft.TableID) error {
	all, err := reader.Sets(table)
	for _, set := range all {
		elements, readErr := reader.Elements(table, set.Name)
		err = errors.Join(err, readErr)
		fmt.Fprintf(w, "  set %q\n", set.Name)
		for _, e := range elements {
			fields(w, fmt.Sprintf("    %x", e.Key), "to", fmt.Sprintf("%x", e.KeyEnd),
				"value", fmt.Sprintf("%x", e.Value), "chain", e.Verdict.Chain)
		}
	}
	if err != nil {
		return fmt.Errorf("sets of %s: %w", table.Name, err)
	}
	return nil
}
