package fastpath

import (
	"encoding/binary"
	"math"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// A side is a kind of link, numbered as in bpf/node.h. The connection mark
// holds one for each direction of a flow.
type side uint32

const (
	sideNone side = iota
	sidePod
	sideUplink
	sideTunnel
	sideBits = 2
)

// egressBits in its mark say that a connection's tunnel is owned.EgressTunnel.
const egressBits = owned.ConnMarkEgress | owned.ConnMarkRelayed

const routeIPsec expr.RtKey = 4 // the library has no name for it

var (
	toIPsec = nft.Field{Size: 1, Load: func(r uint32) nft.Rule {
		return nft.Rule{&expr.Rt{Key: routeIPsec, Register: r}}
	}}
	inIndex = nft.Field{Size: 4, Load: func(r uint32) nft.Rule {
		return nft.Rule{&expr.Meta{Key: expr.MetaKeyIIF, Register: r}}
	}}
)

// grants returns the table that hands flows over. Its chain is the last to see
// a forwarded packet, so whatever reaches it has passed every filter. It notes
// where the packet came in. The programs then carry only packets that come in
// there and leave where the other direction comes in; any other packet meets
// netfilter again.
func grants(want Desired) nft.Table {
	uplink, tunnel := want.Uplink, want.Tunnel
	const foreign = ^uint32(owned.ConnMarkFastPath)
	foreignToConn := foreign
	if want.EgressTunnel != "" {
		foreignToConn &^= egressBits
	}
	revoke := nft.Goto("revoke")
	toGrant := nft.Join(nft.Goto("grant"), nft.Comment("the fast path can send on this link"))
	otherLink := nft.Join(revoke, nft.Comment("the fast path serves no other link"))
	judge := []nft.Rule{
		nft.Join(inIndex.HasNone(math.MaxUint32), nft.Accept(),
			nft.Comment("the node's own packets are not forwarded")),
		nft.Join(nft.ConnState.HasNone(expr.CtStateBitNEW|expr.CtStateBitESTABLISHED), nft.Accept(),
			nft.Comment("only a flow's own packets speak for it")),
		nft.Join(nft.ConnMark.HasAny(foreignToConn), nft.Accept(),
			nft.Comment("another program marks this connection")),
		// A rule that restores the whole connection mark copies the grant to the packet.
		nft.Join(nft.Mark.HasAny(foreign), revoke, nft.Comment("another program marks this packet")),
		nft.Join(toIPsec.Is("\x01"), revoke, nft.Comment("IPsec has to see this flow")),
		nft.Join(nft.L4Proto.Is(nft.Proto(unix.IPPROTO_UDP)), nft.DestPort.Is(nft.Port(want.TunnelPort)), revoke,
			nft.Comment("packets to the tunnel's port always meet the filters")),
		nft.Join(nft.OutName.Is(owned.PodLinkPrefix), toGrant),
	}
	grant := record(nft.InName.Is(owned.PodLinkPrefix), sidePod)
	addTunnel := func(name string, ofConn nft.Rule) {
		judge = append(judge, nft.Join(nft.OutName.Is(nft.Name(name)), ofConn, toGrant))
		grant = append(grant, record(nft.Join(nft.InName.Is(nft.Name(name)), ofConn), sideTunnel)...)
	}
	var withoutEgress nft.Rule
	if want.EgressTunnel != "" {
		addTunnel(want.EgressTunnel, nft.ConnMark.HasAny(egressBits))
		withoutEgress = nft.ConnMark.HasNone(egressBits)
	}
	if tunnel != "" {
		addTunnel(tunnel, withoutEgress)
	}
	if uplink != "" {
		name := nft.Name(uplink)
		// What only crosses the uplink may have nothing to do with pods.
		judge = append(judge, nft.Join(nft.OutName.Is(name), nft.InName.IsNot(name), toGrant))
		grant = append(grant, record(nft.InName.Is(name), sideUplink)...)
	}
	return nft.Table{Chains: []nft.Chain{
		{Name: "postrouting", Hook: nft.FilterHook(nft.Postrouting, owned.PriorityFastPath),
			Rules: append(judge, otherLink)},
		{Name: "grant", Rules: append(grant, otherLink)},
		{Name: "revoke", Rules: record(nil, sideNone)},
	}}
}

// record returns the rules that note a side for the direction of the packets that match.
func record(match nft.Rule, s side) []nft.Rule {
	set := func(shift int) nft.Rule {
		return append(nft.ConnMark.Load(1),
			&expr.Bitwise{
				SourceRegister: 1, DestRegister: 1, Len: 4,
				Mask: binary.NativeEndian.AppendUint32(nil, ^(uint32(1<<sideBits-1) << shift)),
				Xor:  binary.NativeEndian.AppendUint32(nil, uint32(s)<<shift),
			},
			&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1})
	}
	note := [...]string{
		sideNone: "stay off the fast path", sidePod: "may take the fast path from a pod",
		sideUplink: "may take the fast path from the uplink", sideTunnel: "may take the fast path from the tunnel",
	}[s]
	return []nft.Rule{
		nft.Join(match, nft.Reply(), set(owned.ConnMarkGrantShift+sideBits), nft.Accept(),
			nft.Comment("the flow's replies "+note)),
		nft.Join(match, set(owned.ConnMarkGrantShift), nft.Accept(), nft.Comment("the flow's requests "+note)),
	}
}
