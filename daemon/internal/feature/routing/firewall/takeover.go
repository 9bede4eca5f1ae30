package firewall

import (
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// TakeOver is what the rules depend on where the node was taken over from another network.
type TakeOver struct {
	// V4 and V6 are the node's addresses on the uplink.
	V4, V6 netip.Addr
	// Masquerades says that that network's NAT rules may be in force.
	Masquerades bool
}

// proxyMark is the bit with which kube-proxy asks for masquerade.
const proxyMark = 0x4000

// translatedSource is the address that a connection's answers are sent to.
func translatedSource(f nft.Family) nft.Field {
	// The kernel reads one byte, and the library writes a big-endian word.
	const reply = 1<<24 | 1
	return nft.Field{Size: f.Dest().Size, Load: func(register uint32) nft.Rule {
		return nft.Rule{&expr.Ct{Key: expr.CtKeyDST, Direction: reply, Register: register}}
	}}
}

// oldMasquerade keeps on the uplink the connections to Nodes that the old network masqueraded.
// Their source is the node's.
func (r *renderer) oldMasquerade() (rules []nft.Rule) {
	if r.TakeOver == nil {
		return nil
	}
	for _, own := range r.Ranges {
		f, uplink := nft.FamilyOf(own.Addr()), r.TakeOver.V4
		if f == nft.IPv6 {
			uplink = r.TakeOver.V6
		}
		if uplink.IsValid() {
			rules = append(rules, nft.Join(f.Match(), f.Source().Within(own), f.Dest().In(nodesSet(f)),
				translatedSource(f).Is(nft.Addr(uplink)), nft.SetMark(owned.MarkUnderlay),
				nft.Comment("a connection to a Node that the old network masqueraded stays on the uplink")))
		}
	}
	return rules
}

// keepSource comes before the old network's masquerade. It translates a source to itself, so that later rules leave
// the connection alone.
func (r *renderer) keepSource() nft.Chain {
	chain := nft.Chain{Name: "keep-source", Hook: nft.NATHook(nft.Postrouting, owned.PriorityKeepSource)}
	if r.TakeOver == nil || !r.TakeOver.Masquerades {
		return chain
	}
	rules := []nft.Rule{nft.Join(nft.Mark.HasAny(proxyMark), nft.Return(), nft.Comment("kube-proxy masquerades this"))}
	keep := func(f nft.Family, why string) nft.Rule {
		snat := &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f), RegAddrMin: unix.NFT_REG_1}
		return nft.Join(f.Source().Load(unix.NFT_REG_1), nft.Rule{snat},
			nft.Comment("not for the old network's masquerade: "+why))
	}
	for _, own := range r.Ranges {
		f := nft.FamilyOf(own.Addr())
		elsewhere := nft.Join(f.Match(), f.Source().Within(own), nft.OutName.IsNot(owned.PodLinkPrefix))
		rules = append(rules, r.ifPod(f, f.Dest(), nft.ConnStatus.HasNone(nft.StatusDNAT), keep(f, "to a pod"))...)
		rules = append(rules, r.ifPod(f, f.Dest(), elsewhere, keep(f, "through a Service to a pod"))...)
		rules = append(rules, nft.Join(elsewhere, f.Dest().In(nodesSet(f)), keep(f, "from a pod to a Node")))
		if r.sets[exceptSet(f)] != nil {
			rules = append(rules, nft.Join(elsewhere, f.Dest().In(exceptSet(f)), keep(f, "to a --no-masquerade-cidr")))
		}
		if !r.Masquerade.Enabled {
			rules = append(rules, nft.Join(elsewhere, keep(f, "masquerade is off")))
		}
	}
	chain.Rules = rules
	return chain
}
