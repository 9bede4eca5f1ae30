package ctl

import (
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/internal/kernel/nft"
)

// iptablesChains returns the chains of both back ends, as far as this user may read them.
func iptablesChains() (names []string) {
	for _, family := range nft.Families {
		for _, name := range []string{"filter", "nat", "mangle", "raw"} {
			legacy, _ := xtables.Chains(family, name)
			names = append(names, legacy...)
			table, err := iptables.Read(family, name)
			if err != nil {
				continue
			}
			for _, chain := range table.Chains {
				names = append(names, chain.Name)
			}
		}
	}
	return names
}
