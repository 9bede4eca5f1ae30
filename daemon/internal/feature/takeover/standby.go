package takeover

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables/expr"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/kernel/nft"
)

// StandBy lets pods reach other networks while the network's daemon is stopped, since some releases empty their
// chains as they end. The rules go with the network's own. fromAPI serves a node without the network's subnet file:
// Canal keeps that inside its container.
func StandBy(network *foreign.Driver, confDir string, fromAPI foreign.Subnet) error {
	links, err := device.Open("")
	if err != nil {
		return err
	}
	defer links.Close()
	t, err := inspect(network, links, confDir)
	if err != nil {
		return err
	}
	if len(t.subnet.Ranges) == 0 {
		return standBy(network, fromAPI)
	}
	return standBy(network, t.subnet)
}

func standBy(network *foreign.Driver, subnet foreign.Subnet) error {
	if network.MasqueradeTable == "" {
		return nil
	}
	for _, podRange := range subnet.Ranges {
		allPods, known := plan.RangeOfFamily(subnet.Networks, podRange.Addr().Is6())
		if !known {
			continue
		}
		if err := acceptForwarded(network, allPods); err != nil {
			return err
		}
		if !subnet.Masquerade {
			continue
		}
		if err := masquerade(network, allPods, podRange); err != nil {
			return err
		}
	}
	return nil
}

// acceptForwarded adds its rules to the end of FORWARD, so that any policy is judged first.
func acceptForwarded(network *foreign.Driver, allPods netip.Prefix) error {
	family, comment := nft.FamilyOf(allPods.Addr()), network.Own.Comment+"stand-by"
	filter, err := iptables.Read(family, filterTable)
	if err != nil {
		return err
	}
	isOurs := func(rule nft.RuleInfo) bool { return strings.Contains(string(rule.Code), comment) }
	if filter.Drops("FORWARD") && !slices.ContainsFunc(filter.Rules, isOurs) {
		accept := nft.Join(iptables.Comment(comment), nft.Rule{&expr.Counter{}}, nft.Accept())
		filter.Append("FORWARD", family.Source().Within(allPods), accept)
		filter.Append("FORWARD", family.Dest().Within(allPods), accept)
	}
	_, err = filter.Commit()
	return err
}

// masquerade writes to the network's own table, in a chain that comes after the network's rules in iptables.
func masquerade(network *foreign.Driver, allPods, podRange netip.Prefix) error {
	family := nft.FamilyOf(allPods.Addr())
	own, err := iptables.Read(family, network.MasqueradeTable+family.String())
	if err != nil {
		return err
	}
	const chain, afterIPTables, proxyMark = "stand-by", 110, 0x4000
	if added := own.AddChain(chain, nft.NATHook(nft.Postrouting, afterIPTables)); added {
		own.Append(chain, nft.Mark.HasAny(proxyMark), nft.Return())
		own.Append(chain, family.Dest().Within(allPods), nft.Return())
		own.Append(chain, family.Source().Within(podRange), nft.Rule{&expr.Masq{FullyRandom: true}})
	}
	_, err = own.Commit()
	return err
}
