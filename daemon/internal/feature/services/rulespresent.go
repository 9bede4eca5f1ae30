package services

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/kernel/nft"
)

// HasRulesFor reports whether Podway's proxy or kube-proxy has rules on this node for the family of an address.
func HasRulesFor(addr netip.Addr) bool {
	family := nft.FamilyOf(addr)
	return slices.Contains(servedFamilies(), family) || kubeProxyServes([]nft.Family{family})
}
