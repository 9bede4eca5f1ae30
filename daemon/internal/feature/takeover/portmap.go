package takeover

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/netconf"
)

// What the plugin portmap writes.
const (
	hostPortChains = "CNI-DN-"
	portmapChains  = "CNI-HOSTPORT-"
	portmapEntry   = portmapChains + "DNAT"
	portmapSetMark = portmapChains + "SETMARK"
	portmapMasq    = portmapChains + "MASQ"
	portmapMark    = 0x2000
	// portmapTable is used in place of iptables where portmap is told so. Each rule's comment is the container's ID.
	portmapTable = "cni_hostport"
)

// mappings are portmap's rules, by the chain or the comment that names their pod.
type mappings map[string][]iptables.Forward

func readHostPorts() (mappings, error) {
	found := mappings{}
	for _, family := range nft.Families {
		for _, name := range []string{natTable, portmapTable} {
			table, err := iptables.Read(family, name)
			if err != nil {
				return nil, err
			}
			for _, rule := range table.Rules {
				key := rule.Chain
				if name == portmapTable {
					key = rule.Comment
				}
				if forward, ok := iptables.ParseForward(family, rule); ok {
					found[key] = append(found[key], forward)
				}
			}
		}
	}
	return found, nil
}

func (m mappings) of(layout foreign.Layout, containerID string, addrs []netip.Addr) (ports []netconf.HostPort) {
	for _, forward := range slices.Concat(m[layout.HostPortChain(containerID)], m[containerID]) {
		for _, protocol := range []netconf.Protocol{netconf.TCP, netconf.UDP, netconf.SCTP} {
			port := netconf.HostPort{
				Protocol: protocol, HostIP: forward.Addr, HostPort: forward.Port, ContainerPort: forward.To.Port(),
			}
			if protocol.Number() == forward.Protocol && slices.Contains(addrs, forward.To.Addr()) &&
				!slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// removeHostPorts removes portmap's rules for some pods.
func removeHostPorts(layout foreign.Layout, pods []found) error {
	var chains, ids []string
	for _, pod := range pods {
		chains, ids = append(chains, layout.HostPortChain(pod.Owner.ContainerID)), append(ids, pod.Owner.ContainerID)
	}
	if _, err := removeChains(foreign.Leftovers{Chains: chains}); err != nil {
		return err
	}
	for _, family := range nft.Families {
		table, err := iptables.Read(family, portmapTable)
		if err != nil {
			return err
		}
		for _, rule := range table.Rules {
			if slices.Contains(ids, rule.Comment) {
				table.DeleteRule(rule)
			}
		}
		if _, err := table.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// writeHostPorts gives pods the chains that portmap would, under the names by which its DEL finds them.
func writeHostPorts(layout foreign.Layout, pods []attachment.Record, ranges []netip.Prefix) error {
	for _, r := range ranges {
		family := nft.FamilyOf(r.Addr())
		table, err := iptables.Read(family, natTable)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			addr, chain := cluster.OfFamily(pod.Addrs, r.Addr().Is6()), layout.HostPortChain(pod.ContainerID)
			ports := slices.DeleteFunc(slices.Clone(pod.HostPorts), func(p netconf.HostPort) bool {
				return !serves(p, addr)
			})
			if len(ports) == 0 || hasLegacyChain(chain) || table.Has(chain) {
				continue
			}
			addPortmapChains(table, family)
			table.AddChain(chain, nil)
			comment := fmt.Sprintf("dnat name: %q id: %q", layout.Network, pod.ContainerID)
			table.Append(portmapEntry, iptables.Comment(comment), iptables.Jump(chain))
			addMappings(table, chain, r, addr, ports)
		}
		if _, err := table.Commit(); err != nil {
			return err
		}
	}
	return nil
}

func addMappings(table *iptables.Table, chain string, podRange netip.Prefix, pod netip.Addr, ports []netconf.HostPort) {
	family := nft.FamilyOf(pod)
	// The pod would answer these without passing the node.
	masqueraded := []netip.Prefix{podRange}
	if pod.Is4() {
		masqueraded = append(masqueraded, netip.MustParsePrefix("127.0.0.1/32"))
	}
	for _, port := range ports {
		match := nft.Join(toHostIP(port), iptables.ToPort(port.Protocol.Number(), port.HostPort))
		for _, source := range masqueraded {
			table.Append(chain, family.Source().Within(source), match, iptables.Jump(portmapSetMark))
		}
		table.Append(chain, match, iptables.DNAT(netip.AddrPortFrom(pod, port.ContainerPort)))
	}
}

// addPortmapChains adds those that all pods share, unless they are there.
func addPortmapChains(table *iptables.Table, family nft.Family) {
	const beforeRouting, afterRouting = -100, 100
	table.AddChain("PREROUTING", nft.NATHook(nft.Prerouting, beforeRouting))
	table.AddChain("OUTPUT", nft.NATHook(nft.Output, beforeRouting))
	table.AddChain("POSTROUTING", nft.NATHook(nft.Postrouting, afterRouting))
	if added := table.AddChain(portmapEntry, nil); added {
		table.Append("PREROUTING", iptables.ToLocal(), iptables.Jump(portmapEntry))
		table.Append("OUTPUT", iptables.ToLocal(), iptables.Jump(portmapEntry))
	}
	if added := table.AddChain(portmapSetMark, nil); added {
		table.Append(portmapSetMark, iptables.Comment("CNI portfwd masquerade mark"), iptables.SetMark(portmapMark))
	}
	if added := table.AddChain(portmapMasq, nil); added {
		table.Append(portmapMasq, iptables.HasMark(portmapMark), iptables.Masquerade(family))
		table.Append("POSTROUTING", iptables.Comment("CNI portfwd requiring masquerade"), iptables.Jump(portmapMasq))
	}
}

// removeStaleHostPorts removes the chains of the network's pods, and then the shared ones if none is left.
// Chains of other networks, such as Podman's, stay.
func removeStaleHostPorts(layout foreign.Layout) (changed bool, err error) {
	mark := fmt.Sprintf("name: %q", layout.Network)
	// doomed takes the chains that portmap's entry leads to, and whether each is of this network.
	doomed := func(called map[string]bool) (prefixes []string) {
		for chain, ours := range called {
			if ours {
				prefixes = append(prefixes, chain)
			}
		}
		if len(prefixes) == len(called) {
			prefixes = append(prefixes, portmapChains)
		}
		return prefixes
	}
	shared, sharedErr := changeTables(nft.Families[:], []string{natTable}, func(table *iptables.Table) {
		called := map[string]bool{}
		for _, rule := range table.Rules {
			if rule.Chain == portmapEntry {
				called[iptables.Calls(rule)] = strings.Contains(string(rule.Code)+rule.Comment, mark)
			}
		}
		table.DeleteChains(doomed(called)...)
	})
	legacy, legacyErr := changeLegacyTables([]string{natTable}, func(table *xtables.Table) (bool, error) {
		called := map[string]bool{}
		for _, rule := range table.Rules() {
			if rule.Chain == portmapEntry && rule.Calls != "" {
				called[rule.Calls] = rule.Mentions(mark)
			}
		}
		prefixes := doomed(called)
		return table.Delete(func(name string) bool { return hasPrefix(name, prefixes...) },
			func(xtables.Rule) bool { return false })
	})
	return shared || legacy, errors.Join(sharedErr, legacyErr)
}
