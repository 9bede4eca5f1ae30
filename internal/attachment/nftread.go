package attachment

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// hasRules takes a table that cannot be read for an empty one.
func hasRules(table, chain string) bool {
	has, _ := nft.HasRules(table, chain)
	return has
}

// NodeTableHasRules reports whether the daemon's table has its rules.
func NodeTableHasRules() bool { return hasRules(owned.NodeTable, "") }

// crioServesHostPorts reports whether CRI-O has served a hostPort in the family of some address. It passes none to
// the plugin, and leaves their flows when a pod goes.
func crioServesHostPorts(addrs []netip.Addr) bool {
	reader, err := nft.OpenReader()
	if err != nil {
		return false
	}
	defer reader.Close()
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		rules, _ := reader.Rules(nft.TableID{Family: uint8(nft.FamilyOf(addr)), Name: "crio-hostports"}, "")
		return len(rules) > 0
	})
}

type element struct{ Key, Val []byte }

func readSet(name string) ([]element, error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	stored, err := reader.Elements(nft.Inet(owned.PodsTable), name)
	var elements []element
	for _, e := range stored {
		elements = append(elements, element{[]byte(e.Key), []byte(e.Value)})
	}
	return elements, err
}
