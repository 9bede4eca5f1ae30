package takeover

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const natTable, filterTable = "nat", "filter"

// iptablesTables are those in which a network may have chains.
var iptablesTables = []string{"raw", "mangle", natTable, filterTable}

// allFamilies are those in which a network may have a table of its own.
var allFamilies = []nft.Family{nft.IPv4, nft.IPv6, unix.NFPROTO_INET, unix.NFPROTO_ARP}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// changeTables calls change for the tables of some families that have one of the names, and commits each.
func changeTables(families []nft.Family, names []string, change func(*iptables.Table)) (changed bool, err error) {
	for _, family := range families {
		for _, name := range names {
			table, err := iptables.Read(family, name)
			if err != nil {
				return changed, err
			}
			change(table)
			written, err := table.Commit()
			if err != nil {
				return changed, err
			}
			changed = changed || written
		}
	}
	return changed, nil
}

// changeLegacyTables is changeTables for the tables of legacy iptables that are in use.
func changeLegacyTables(names []string, change func(*xtables.Table) (bool, error)) (changed bool, err error) {
	for _, family := range nft.Families {
		for _, name := range names {
			table, err := xtables.Read(family, name)
			if table != nil {
				var written bool
				written, err = change(table)
				changed = changed || written
			}
			if err != nil {
				return changed, err
			}
		}
	}
	return changed, nil
}

// removeLeftovers removes all that a program left in netfilter. It spares the chain keep in legacy iptables.
func removeLeftovers(left foreign.Leftovers, keep string) (changed bool, err error) {
	shared, sharedErr := removeChains(left)
	legacy, legacyErr := changeLegacyTables(iptablesTables, func(table *xtables.Table) (bool, error) {
		chainGoes := func(name string) bool { return hasPrefix(name, left.Chains...) && name != keep }
		return table.Delete(chainGoes, func(rule xtables.Rule) bool {
			kept := keep != "" && (rule.Chain == keep || rule.Calls == keep)
			return left.Comment != "" && rule.Mentions(left.Comment) && !kept
		})
	})
	own, ownErr := changeTables(allFamilies, left.Tables, (*iptables.Table).Delete)
	if err := errors.Join(sharedErr, legacyErr, ownErr); err != nil {
		return shared || legacy || own, err
	}
	sets, err := removeSets(left.Sets, shared || legacy)
	return shared || legacy || own || sets, err
}

// removeChains removes chains and rules from the nftables back end of iptables.
func removeChains(left foreign.Leftovers) (changed bool, err error) {
	return changeTables(nft.Families[:], iptablesTables, func(table *iptables.Table) {
		for _, rule := range table.Rules {
			goesWithChain := hasPrefix(rule.Chain, left.Chains...) || hasPrefix(iptables.Calls(rule), left.Chains...)
			if !goesWithChain && left.Comment != "" && strings.Contains(string(rule.Code)+rule.Comment, left.Comment) {
				table.DeleteRule(rule)
			}
		}
		table.DeleteChains(left.Chains...)
	})
}

// legacyChains returns the names of the chains in legacy iptables.
func legacyChains() []string { return legacyChainsIn(nft.Families[:]) }

func legacyChainsIn(families []nft.Family) (names []string) {
	for _, family := range families {
		for _, table := range iptablesTables {
			chains, _ := xtables.Chains(family, table) // the next look may succeed
			names = append(names, chains...)
		}
	}
	return names
}

func hasLegacyChain(prefix string) bool {
	return slices.ContainsFunc(legacyChains(), func(name string) bool { return strings.HasPrefix(name, prefix) })
}

// chainsOf returns the names of the chains that a program has, wherever they are.
func chainsOf(left foreign.Leftovers) ([]string, error) {
	return chainsIn(left, nft.Families[:], allFamilies)
}

// chainsIn looks in iptables of some families, and in the program's own tables of some.
func chainsIn(left foreign.Leftovers, shared, own []nft.Family) (names []string, err error) {
	collect := func(table *iptables.Table) {
		for _, chain := range table.Chains {
			names = append(names, chain.Name)
		}
	}
	names = legacyChainsIn(shared)
	_, sharedErr := changeTables(shared, []string{filterTable}, collect)
	names = slices.DeleteFunc(names, func(name string) bool { return !hasPrefix(name, left.Chains...) })
	_, ownErr := changeTables(own, left.Tables, collect)
	return names, errors.Join(sharedErr, ownErr)
}

// checkLegacyForward fails if only the network's rules let pods through legacy iptables, where Podway adds none.
func checkLegacyForward() error {
	for _, family := range nft.Families {
		table, err := xtables.Read(family, filterTable)
		if err != nil {
			return err
		}
		if table == nil || !table.Drops(unix.NF_INET_FORWARD) {
			continue
		}
		if !slices.ContainsFunc(table.Rules(), func(r xtables.Rule) bool { return r.Mentions(owned.PodLinkPrefix) }) {
			return fmt.Errorf("legacy iptables drops forwarded packets; let Podway's pods pass with "+
				"\"%[1]s-legacy -A FORWARD -i %[2]s+ -j ACCEPT; %[1]s-legacy -A FORWARD -o %[2]s+ -j ACCEPT\", "+
				"also after each boot", iptables.Program(family), owned.PodLinkPrefix)
		}
	}
	return nil
}
