package firewall

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

type tunnelRules struct {
	untrackIn, untrackOut, input, forward []nft.Rule
	chains                                []nft.Chain
}

func (r *renderer) tunnelRules() (t tunnelRules) {
	ours := nft.VXLAN(r.TunnelPort, owned.VNI)
	// Masquerade would give a pod's forged tunnel packet this node's address.
	t.forward = []nft.Rule{nft.Join(ours, nft.Drop(), nft.Comment("only nodes may send tunnel packets"))}
	if r.Encrypt {
		// From a peer that does not encrypt yet. "Port unreachable" would quote the pod's packet.
		t.input = []nft.Rule{nft.Join(ours, nft.Drop(), nft.Comment("encryption is on, so the tunnel is closed"))}
	}
	if !r.TunnelSource.IsValid() {
		return t
	}
	// Untracked, the outer packet costs less and no NAT rule sees it. Else the
	// mark that kube-proxy left on the inner packet would masquerade it again.
	f := nft.FamilyOf(r.TunnelSource)
	untrack := nft.Join(nft.Rule{&expr.Notrack{}}, nft.Comment("keep tunnel packets away from conntrack and NAT"))
	t.untrackIn = []nft.Rule{nft.Join(ours, f.Match(), f.Dest().Is(nft.Addr(r.TunnelSource)), untrack)}
	if r.Detours {
		t.untrackOut = []nft.Rule{nft.Join(ours, untrack)}
	}
	t.input = []nft.Rule{nft.Join(ours, nft.Goto("tunnel"), nft.Comment("check who sent a tunnel packet"))}
	t.chains = []nft.Chain{{Name: "tunnel", Rules: []nft.Rule{
		nft.Join(fromPod, nft.Drop(), nft.Comment("a pod may not send tunnel packets")),
		nft.Join(nft.InName.Is(nft.Name(owned.Tunnel)), nft.Drop(), nft.Comment("no tunnel inside the tunnel")),
		nft.Join(f.Match(), f.Source().In(sendersSet(f)), nft.Accept(), nft.Comment("a tunnel packet from a Node")),
		nft.Join(nft.Drop(), nft.Comment("a tunnel packet from an address that no Node has")),
	}}}
	return t
}

// reversePath keeps up a strict filter for all sources but pods and nodes, which may arrive on
// either path. The uplink needs that only with detours, and its way back is known only after
// destination NAT. The tunnel's filter can run on arrival, which then saves a hook.
func (r *renderer) reversePath() (onArrival, beforeRouting []nft.Rule) {
	if !r.ReversePath.Strict {
		return nil, nil
	}
	check := func(link string) nft.Rule {
		return nft.Join(nft.IPv4.Match(), nft.InName.Is(nft.Name(link)), nft.Goto("reverse-path"),
			nft.Comment("stands in for the strict rp_filter that this link had"))
	}
	if r.Detours {
		return nil, []nft.Rule{check(r.Underlay), check(owned.Tunnel)}
	}
	return []nft.Rule{check(owned.Tunnel)}, nil
}

func (r *renderer) reversePathChain() []nft.Chain {
	if !r.ReversePath.Strict {
		return nil
	}
	f := nft.IPv4
	wayBack := nft.Field{Size: 4, Load: func(register uint32) nft.Rule {
		return nft.Rule{
			&expr.Fib{
				Register: register, FlagSADDR: true, FlagIIF: true, FlagMARK: r.ReversePath.ByMark, ResultOIF: true,
			},
		}
	}}
	pods := r.ifPod(f, f.Source(), nft.Accept(), nft.Comment("a pod's packet may come on either path"))
	return []nft.Chain{{Name: "reverse-path", Rules: append(pods,
		nft.Join(f.Match(), f.Source().In(sendersSet(f)), nft.Accept(),
			nft.Comment("a Node's packet may come on either path")),
		nft.Join(wayBack.Is("\x00\x00\x00\x00"), nft.Drop(), nft.Comment("the way back is not through this link")),
	)}}
}

type encryptionRules struct {
	arrive, leave []nft.Rule
	chains        []nft.Chain
}

// encryptionRules drop pod traffic on any link but WireGuard's, the pods' own, lo and the egress tunnel, which
// runs inside WireGuard. They name no link by index, so they hold when the device is gone.
func (r *renderer) encryptionRules() (e encryptionRules) {
	if !r.Encrypt {
		return e
	}
	exposed := func(link nft.Field, chain string) []nft.Rule {
		return []nft.Rule{
			nft.Join(link.IsNot(owned.PodLinkPrefix), link.IsNot(nft.Name(owned.WireGuard)), link.IsNot(nft.Name("lo")),
				link.IsNot(nft.Name(owned.EgressTunnel)), nft.Jump(chain), nft.Comment("this link is not encrypted")),
		}
	}
	e.arrive, e.leave = exposed(nft.InName, "clear-in"), exposed(nft.OutName, "clear-out")
	var in, out []nft.Rule
	for _, f := range nft.Families {
		in = append(in, r.ifPod(f, f.Source(), nft.Drop(), nft.Comment("unencrypted, from a pod"))...)
		out = slices.Concat(out, r.ifPod(f, f.Dest(), nft.Drop(), nft.Comment("unencrypted, to a pod")),
			r.ifPod(f, f.Source(), f.Dest().In(nodesSet(f)), nft.Drop(),
				nft.Comment("unencrypted, from a pod to a Node")))
	}
	for _, own := range r.Ranges {
		f := nft.FamilyOf(own.Addr())
		toOwn := nft.Join(f.Match(), f.Dest().Within(own))
		in = append(in, nft.Join(toOwn, f.Source().In(nodesSet(f)), nft.Drop(),
			nft.Comment("unencrypted, from a Node to a pod")))
		if !r.Masquerade.Enabled {
			continue // hosts outside the cluster answer pods at their own addresses
		}
		if r.sets[exceptSet(f)] != nil {
			toOwn = nft.Join(toOwn, f.Source().NotIn(exceptSet(f)))
		}
		in = append(in, nft.Join(toOwn, nft.Drop(), nft.Comment("unencrypted, from outside to a pod's own address")))
	}
	e.chains = []nft.Chain{{Name: "clear-in", Rules: in}, {Name: "clear-out", Rules: out}}
	return e
}
