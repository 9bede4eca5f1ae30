package fastpath

import (
	"encoding/binary"
	"math"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// A side is a kind of link, numbered as in bpf/memo.h. The connection mark
// holds one for each direction of a flow.
type side uint32

const (
	sideNone side = iota
	sidePod
	sideUplink
	sideTunnel
	sideBits = 2
)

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
	const foreign = ^uint32(owned.ConnMarkGrant)
	revoke := nft.Goto("revoke")
	judge := []nft.Rule{
		nft.Join(inIndex.HasNone(math.MaxUint32), nft.Accept()), // the node's own packet
		nft.Join(nft.ConnState.HasNone(expr.CtStateBitESTABLISHED), nft.Accept()),
		nft.Join(nft.ConnMark.HasAny(foreign), nft.Accept()),
		// A rule that restores the whole connection mark copies the grant to the packet.
		nft.Join(nft.Mark.HasAny(foreign), revoke),
		nft.Join(toIPsec.Is("\x01"), revoke),
		nft.Join(nft.L4Proto.Is(nft.Proto(unix.IPPROTO_UDP)), nft.DestPort.Is(nft.Port(want.TunnelPort)), revoke),
		nft.Join(nft.OutName.Is(owned.PodLinkPrefix), nft.Goto("grant")),
	}
	grant := record(nft.InName.Is(owned.PodLinkPrefix), sidePod)
	if tunnel != "" {
		judge = append(judge, nft.Join(nft.OutName.Is(nft.Name(tunnel)), nft.Goto("grant")))
		grant = append(grant, record(nft.InName.Is(nft.Name(tunnel)), sideTunnel)...)
	}
	if uplink != "" {
		name := nft.Name(uplink)
		// What only crosses the uplink may have nothing to do with pods.
		judge = append(judge, nft.Join(nft.OutName.Is(name), nft.InName.IsNot(name), nft.Goto("grant")))
		grant = append(grant, record(nft.InName.Is(name), sideUplink)...)
	}
	return nft.Table{Chains: []nft.Chain{
		// Conntrack confirms a connection at the very last priority.
		{Name: "postrouting", Hook: nft.FilterHook(nft.Postrouting, math.MaxInt32-1), Rules: append(judge, revoke)},
		{Name: "grant", Rules: append(grant, revoke)},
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
	return []nft.Rule{
		nft.Join(match, nft.Reply(), set(owned.ConnMarkGrantShift+sideBits), nft.Accept()),
		nft.Join(match, set(owned.ConnMarkGrantShift), nft.Accept()),
	}
}
