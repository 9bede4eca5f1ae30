package flannel

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables/expr"

	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/kernel/nft"
)

const (
	natTable, filterTable = "nat", "filter"
	// flannelChains starts the names of flannel's chains in iptables.
	flannelChains   = "FLANNEL-"
	masqueradeChain = flannelChains + "POSTRTG"
	forwardChain    = flannelChains + "FWD"
	// flannelComment starts the comment of each of flannel's rules. Early releases have no chains of their own.
	flannelComment = "flanneld "
)

// policyControllerChains start the names of the chains of k3s's policy controller.
var policyControllerChains = []string{"KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"}

// ownTable is flannel's table where it runs with EnableNFTables.
func ownTable(family nft.Family) string { return "flannel-ipv" + family.String() }

// changeTables calls change for the tables of both families that have one of the names, and commits each.
func changeTables(names func(nft.Family) []string, change func(*iptables.Table)) (changed bool, err error) {
	for _, family := range nft.Families {
		for _, name := range names(family) {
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

func iptablesTables(nft.Family) []string { return []string{natTable, filterTable} }

// removeChains removes the chains of iptables whose names start with one of the prefixes.
func removeChains(prefixes ...string) (changed bool, err error) {
	return changeTables(iptablesTables, func(table *iptables.Table) { table.DeleteChains(prefixes...) })
}

// removeRules removes all of flannel's own rules but those in legacy iptables.
func removeRules() (changed bool, err error) {
	shared, err := changeTables(iptablesTables, func(table *iptables.Table) {
		for _, rule := range table.Rules {
			inOwnChain := strings.HasPrefix(rule.Chain, flannelChains) ||
				strings.HasPrefix(iptables.Calls(rule), flannelChains)
			if !inOwnChain && strings.Contains(string(rule.Code)+rule.Comment, flannelComment) {
				table.DeleteRule(rule)
			}
		}
		table.DeleteChains(flannelChains)
	})
	if err != nil {
		return shared, err
	}
	own, err := changeTables(func(f nft.Family) []string { return []string{ownTable(f)} }, (*iptables.Table).Delete)
	return shared || own, err
}

// leftovers are the chains in legacy iptables that flannel, portmap or k3s's policy controller made.
type leftovers map[nft.Family][]string

func legacyLeftovers() leftovers {
	found := leftovers{}
	for _, family := range nft.Families {
		for _, table := range iptablesTables(family) {
			chains, _ := xtables.Chains(family, table) // the next look may succeed
			for _, chain := range chains {
				if hasPrefix(chain, slices.Concat([]string{flannelChains, hostPortChains}, policyControllerChains)...) {
					found[family] = append(found[family], chain)
				}
			}
		}
	}
	return found
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (l leftovers) has(prefixes ...string) bool {
	return slices.ContainsFunc(slices.Concat(l[nft.IPv4], l[nft.IPv6]), func(chain string) bool {
		return hasPrefix(chain, prefixes...)
	})
}

func hasLegacyChain(prefix string) bool { return legacyLeftovers().has(prefix) }

// problem gives the command that removes the chains that start with one of the prefixes.
func (l leftovers) problem(what string, prefixes ...string) (problems []problem.Problem) {
	var commands []string
	for _, family := range nft.Families {
		if (leftovers{family: l[family]}).has(prefixes...) {
			commands = append(commands, fmt.Sprintf("%[1]s-legacy-save | grep -v -e %[2]s | %[1]s-legacy-restore",
				iptables.Program(family), strings.Join(prefixes, " -e ")))
		}
	}
	if len(commands) == 0 {
		return nil
	}
	return []problem.Problem{problem.New(RulesRemain, "legacy iptables, which Podway does not write, still has %s; "+
		"reboot the node, or run \"%s\"", what, strings.Join(commands, "; "))}
}

// restoreRules lets pods leave the cluster until flanneld runs again, if flannel's rules are gone. It writes the
// masquerade to flannel's own table, which flanneld replaces or deletes when it starts.
func restoreRules(network, podRange netip.Prefix, masquerade bool) error {
	family := nft.FamilyOf(network.Addr())
	legacy := leftovers{family: legacyLeftovers()[family]}
	filter, err := iptables.Read(family, filterTable)
	if err != nil {
		return err
	}
	if filter.Drops("FORWARD") && !filter.Has(forwardChain) {
		comment, accept := iptables.Comment(flannelComment+"forward"), nft.Join(nft.Rule{&expr.Counter{}}, nft.Accept())
		filter.AddChain(forwardChain, nil)
		filter.Append(forwardChain, family.Source().Within(network), comment, accept)
		filter.Append(forwardChain, family.Dest().Within(network), comment, accept)
		filter.Append("FORWARD", comment, iptables.Jump(forwardChain))
	}
	if _, err := filter.Commit(); err != nil {
		return err
	}
	nat, err := iptables.Read(family, natTable)
	if err != nil || !masquerade || nat.Has(masqueradeChain) || legacy.has(masqueradeChain) {
		return err
	}
	own, err := iptables.Read(family, ownTable(family))
	if err != nil {
		return err
	}
	const chain, afterRouting, proxyMark = "postrtg", 100, 0x4000
	if added := own.AddChain(chain, nft.NATHook(nft.Postrouting, afterRouting)); added {
		own.Append(chain, nft.Mark.HasAny(proxyMark), nft.Return())
		own.Append(chain, family.Dest().Within(network), nft.Return())
		own.Append(chain, family.Source().Within(podRange), nft.Rule{&expr.Masq{FullyRandom: true}})
	}
	_, err = own.Commit()
	return err
}
