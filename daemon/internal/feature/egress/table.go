package egress

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// podLinks is the set of the veths of the pods in annotated namespaces.
const podLinks = "pod-links"

// familySet is a set or a map that exists once for each family.
type familySet string

func (s familySet) of(f nft.Family) string { return string(s) + f.String() }

const (
	podAddrs  familySet = "pods"    // the addresses of the pods in annotated namespaces
	inside    familySet = "inside"  // the pod ranges and the --no-masquerade-cidr
	nodeAddrs familySet = "nodes"   // the nodes' addresses, which pods reach with their own address too
	senders   familySet = "senders" // the addresses that other nodes' tunnel packets come from
	held      familySet = "held"    // the addresses that this node holds
	// localLinks are the veths whose address this node holds, and localAddress maps them to it.
	localLinks   familySet = "local-links"
	localAddress familySet = "local-address"
	// heldMACs stand for the held addresses. macAddress maps them to those, and heldPairs has both together.
	heldMACs   familySet = "held-macs"
	macAddress familySet = "mac-address"
	heldPairs  familySet = "held-pairs"
	// outdated has the source, after translation, of each connection whose pod now asks for another address.
	outdated familySet = "outdated"
)

// outdatedFor is how long the kernel keeps an element of the set outdated.
const outdatedFor = 5 * time.Second

var (
	fromTunnel = nft.InName.Is(nft.Name(owned.EgressTunnel))
	toTunnel   = nft.OutName.Is(nft.Name(owned.EgressTunnel))
	destMAC    = nft.Payload(expr.PayloadBaseLLHeader, 0, 6)
	// onEthernet precedes destMAC, so that nft lists that as a MAC, and can load the listing again.
	onEthernet = nft.Rule{
		&expr.Meta{Key: expr.MetaKeyIIFTYPE, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)},
	}
	leaves = nft.ConnMark.HasAny(owned.ConnMarkEgress)
	pass   = nft.Join(nft.SetMark(owned.MarkEgressPass), nft.Accept())
)

// inBoth returns a rule for each family.
func inBoth(comment string, rule func(f nft.Family) nft.Rule) (rules []nft.Rule) {
	for _, f := range nft.Families {
		rules = append(rules, nft.Join(f.Match(), rule(f), nft.Comment(comment)))
	}
	return rules
}

func one(comment string, parts ...nft.Rule) []nft.Rule {
	return []nft.Rule{nft.Join(nft.Join(parts...), nft.Comment(comment))}
}

// render returns owned.EgressTable, with the elements of only some nodes.
func render(w wanted, nodes model.Nodes) nft.Table {
	table := renderTranslations(w, owned.PriorityEgressTranslate)
	translate := &table.Chains[0]
	translate.Rules = slices.Concat(staysInside(inside), staysInside(nodeAddrs), translate.Rules)
	links := nft.Set{Name: podLinks, Key: []nftables.SetDatatype{nftables.TypeIFName}}
	for _, way := range w.ways {
		links.Elements = append(links.Elements, nft.Element{Key: nft.Name(way.link)})
	}
	table.Sets = append(table.Sets, links)
	for _, f := range nft.Families {
		table.Sets = slices.Concat(table.Sets, w.clusterSets(f, nodes), w.podSets(f), w.heldSets(f))
	}
	port := w.Tunnel.Port
	table.Chains = slices.Concat(table.Chains, tunnelChains(port), steerChains(port), guardChains(port))
	return table
}

// staysInside takes back the mark of a connection that seemed to leave. IPVS picks an endpoint only after routing.
func staysInside(destinations familySet) []nft.Rule {
	return inBoth("IPVS has led the connection back into the cluster", func(f nft.Family) nft.Rule {
		return nft.Join(leaves, f.Dest().In(destinations.of(f)), setConnMark(owned.ConnMarkEgress, 0))
	})
}

func newSet(name familySet, f nft.Family, key ...nftables.SetDatatype) nft.Set {
	return nft.Set{Name: name.of(f), Key: key}
}

func (w wanted) clusterSets(f nft.Family, nodes model.Nodes) []nft.Set {
	ranges := newSet(inside, f, f.AddrType())
	ranges.Interval = true
	for _, r := range w.Inside {
		if nft.FamilyOf(r.From()) == f {
			ranges.Elements = append(ranges.Elements, nft.Element{Key: nft.Addr(r.From()), KeyEnd: nft.Addr(r.To())})
		}
	}
	return []nft.Set{ranges, addrSet(nodeAddrs, f, nodes.NodeAddrs), addrSet(senders, f, nodes.Senders)}
}

func addrSet(name familySet, f nft.Family, addrs []netip.Addr) nft.Set {
	set := newSet(name, f, f.AddrType())
	for _, a := range addrs {
		if nft.FamilyOf(a) == f {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(a)})
		}
	}
	return set
}

func (w wanted) podSets(f nft.Family) []nft.Set {
	addrs, local := newSet(podAddrs, f, f.AddrType()), newSet(localLinks, f, nftables.TypeIFName)
	for podAddr, way := range w.ways {
		if nft.FamilyOf(podAddr) != f {
			continue
		}
		addrs.Elements = append(addrs.Elements, nft.Element{Key: nft.Addr(podAddr)})
		if w.holds(way.address) {
			local.Elements = append(local.Elements, nft.Element{Key: nft.Name(way.link)})
		}
	}
	return []nft.Set{addrs, local}
}

func (w wanted) heldSets(f nft.Family) []nft.Set {
	addrs, macs := newSet(held, f, f.AddrType()), newSet(heldMACs, f, nftables.TypeEtherAddr)
	pairs := newSet(heldPairs, f, nftables.TypeEtherAddr, f.AddrType())
	for _, a := range w.holders.of(w.Self) {
		if mac := model.AddressMAC(a); nft.FamilyOf(a) == f {
			addrs.Elements = append(addrs.Elements, nft.Element{Key: nft.Addr(a)})
			macs.Elements = append(macs.Elements, nft.Element{Key: string(mac[:])})
			pairs.Elements = append(pairs.Elements, nft.Element{Key: nft.Concat(string(mac[:]), nft.Addr(a))})
		}
	}
	stale := newSet(outdated, f, f.AddrType(), nftables.TypeInetService)
	stale.Dynamic = true
	return []nft.Set{addrs, macs, pairs, stale}
}

// renderTranslations returns the share of the table that gives connections their source.
func renderTranslations(w wanted, priority int32) (table nft.Table) {
	for _, f := range nft.Families {
		byMAC, byLink := newSet(macAddress, f, nftables.TypeEtherAddr), newSet(localAddress, f, nftables.TypeIFName)
		byMAC.Value, byLink.Value = []nftables.SetDatatype{f.AddrType()}, []nftables.SetDatatype{f.AddrType()}
		for _, a := range w.holders.of(w.Self) {
			if mac := model.AddressMAC(a); nft.FamilyOf(a) == f {
				byMAC.Elements = append(byMAC.Elements, nft.Element{Key: string(mac[:]), Value: nft.Addr(a)})
			}
		}
		for _, way := range w.ways {
			if w.holds(way.address) && nft.FamilyOf(way.address) == f {
				element := nft.Element{Key: nft.Name(way.link), Value: nft.Addr(way.address)}
				byLink.Elements = append(byLink.Elements, element)
			}
		}
		table.Sets = append(table.Sets, byMAC, byLink)
	}
	// A connection keeps its source port where that is free, so it can outlive a move of its address.
	snat := func(f nft.Family) nft.Rule {
		return nft.Rule{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f), RegAddrMin: 1}}
	}
	table.Chains = []nft.Chain{{Name: "translate", Hook: nft.NATHook(nft.Postrouting, priority), Rules: slices.Concat(
		inBoth("another node's pod leaves with the address that its frame asks for", func(f nft.Family) nft.Rule {
			return nft.Join(fromTunnel, onEthernet, destMAC.Map(macAddress.of(f)), snat(f))
		}),
		inBoth("on its way to the holder, a packet is not masqueraded", func(f nft.Family) nft.Rule {
			return nft.Join(toTunnel, f.Source().Load(1), snat(f))
		}),
		inBoth("a local pod leaves with its address, which this node holds", func(f nft.Family) nft.Rule {
			return nft.Join(leaves, nft.InName.Map(localAddress.of(f)), snat(f))
		}),
	)}}
	return table
}

func isTunnelPacket(port uint16) nft.Rule {
	const vniAt = 12 // after the UDP header and four bytes of flags
	vni := binary.BigEndian.AppendUint32(nil, owned.EgressVNI)[1:]
	return nft.Join(nft.L4Proto.Is(nft.Proto(unix.IPPROTO_UDP)), nft.DestPort.Is(nft.Port(port)),
		nft.Payload(expr.PayloadBaseTransportHeader, vniAt, 3).Is(string(vni)))
}

// tunnelChains let only nodes send tunnel packets, and keep those away from conntrack and NAT.
func tunnelChains(port uint16) []nft.Chain {
	untrack := nft.Rule{&expr.Notrack{}}
	return []nft.Chain{
		{Name: "arrive", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityEgressTunnel),
			Rules: one("check who sent a tunnel packet", isTunnelPacket(port), nft.Goto("sender"))},
		{Name: "sender", Rules: slices.Concat(
			one("a pod may not send tunnel packets", nft.InName.Is(owned.PodLinkPrefix), nft.Drop()),
			one("no tunnel inside the tunnel", fromTunnel, nft.Drop()),
			inBoth("a tunnel packet from a Node", func(f nft.Family) nft.Rule {
				return nft.Join(f.Source().In(senders.of(f)), untrack, nft.Accept())
			}),
			one("a tunnel packet from an address that no Node has", nft.Drop()),
		)},
		{Name: "output", Hook: nft.FilterHook(nft.Output, owned.PriorityEgressTunnel),
			Rules: one("keep tunnel packets away from conntrack and NAT", isTunnelPacket(port), untrack)},
	}
}

// steerChains set the marks that the routing rules act on.
func steerChains(port uint16) []nft.Chain {
	toThisHost := nft.Rule{
		&expr.Immediate{Register: 1, Data: []byte{unix.PACKET_HOST}},
		&expr.Meta{Key: expr.MetaKeyPKTTYPE, SourceRegister: true, Register: 1},
	}
	return []nft.Chain{
		{Name: "steer", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityEgressSteer), Rules: slices.Concat(
			one("a packet from a Node's tunnel has passed the sender check", isTunnelPacket(port),
				nft.ConnState.HasAny(expr.CtStateBitUNTRACKED), nft.Accept()),
			one("a Service has led a packet to the tunnel's port", isTunnelPacket(port), nft.Drop()),
			one("from another node", fromTunnel, nft.Goto("from-tunnel")),
			one("a reply goes back as its request came", nft.ConnMark.HasAny(owned.ConnMarkRelayed), nft.Reply(),
				nft.SetMark(owned.MarkEgressReturn), nft.Accept()),
			one("from a pod with an egress address", nft.InName.In(podLinks), nft.Goto("from-pod")),
			inBoth("lets a packet to such a pod pass the reverse path filter", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(podAddrs.of(f)), pass)
			}),
			inBoth("an address of the node itself", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(held.of(f)), nft.ToThisHost(), nft.Accept())
			}),
			inBoth("no connection expects this, and a router would send it back here", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(held.of(f)), nft.Drop())
			}),
		)},
		{Name: "from-pod", Rules: slices.Concat(
			one("the pod answers a connection that came to it", nft.Reply(), pass),
			inBoth("stays in the cluster, or goes to a --no-masquerade-cidr", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(inside.of(f)), pass)
			}),
			inBoth("to a node", func(f nft.Family) nft.Rule { return nft.Join(f.Dest().In(nodeAddrs.of(f)), pass) }),
			one("the connection leaves the cluster", markNewConnection(owned.ConnMarkEgress)),
			inBoth("this node holds the pod's address", func(f nft.Family) nft.Rule {
				return nft.Join(nft.InName.In(localLinks.of(f)), pass)
			}),
		)},
		{Name: "from-tunnel", Rules: slices.Concat(
			one("a reply to a local pod", nft.Reply(), nft.Accept()),
			inBoth("a pod asks for an address that this node holds", func(f nft.Family) nft.Rule {
				return nft.Join(onEthernet, destMAC.In(heldMACs.of(f)), f.Source().In(inside.of(f)),
					f.Dest().NotIn(inside.of(f)), f.Dest().NotIn(nodeAddrs.of(f)), nft.Goto("relay"))
			}),
			one("this node does not hold the address", nft.Drop()),
		)},
		{Name: "relay", Rules: slices.Concat(
			one("without this, the kernel forwards no packet that came to a multicast MAC", toThisHost),
			one("the connection is that of another node's pod", markNewConnection(owned.ConnMarkRelayed)),
		)},
	}
}

// markNewConnection acts only on the first packet, so it never changes a mark that was set later.
func markNewConnection(bits uint32) nft.Rule {
	const confirmed = 1 << 3
	return nft.Join(nft.ConnStatus.HasNone(confirmed), setConnMark(bits, bits))
}

func setConnMark(bits, value uint32) nft.Rule {
	word := func(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }
	return nft.Join(nft.ConnMark.Load(1), nft.Rule{
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(^bits), Xor: word(value)},
		&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1},
	})
}

// guardChains see a packet as it will leave, and drop it unless its source is right.
func guardChains(port uint16) []nft.Chain {
	const marks = owned.MarkEgressPass | owned.MarkEgressReturn
	return []nft.Chain{
		{Name: "guard", Hook: nft.FilterHook(nft.Postrouting, owned.PriorityEgressGuard), Rules: slices.Concat(
			one("the tunnel's own packet", fromTunnel, isTunnelPacket(port), nft.Accept()),
			one("the packet has been routed", nft.Mark.HasAny(marks), nft.ClearMark(marks)),
			one("TCP segments fit the tunnel, even where ICMP is dropped", toTunnel, clampSegmentSize()),
			one("a reply has the source that was dialled", nft.Reply(), nft.Accept()),
			one("from another node's pod", fromTunnel, nft.Goto("guard-relayed")),
			one("from a pod with an egress address", nft.InName.In(podLinks), nft.Goto("guard-local")),
			one("IPVS has sent such a pod's packet on", leaves, nft.Goto("guard-local")),
		)},
		{Name: "guard-local", Rules: slices.Concat(
			inBoth("to the holder", func(f nft.Family) nft.Rule {
				return nft.Join(toTunnel, f.Source().In(podAddrs.of(f)), nft.Accept())
			}),
			one("to a pod on this node", nft.OutName.Is(owned.PodLinkPrefix), nft.Accept()),
			inBoth("stays in the cluster, or goes to a --no-masquerade-cidr", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(inside.of(f)), nft.Accept())
			}),
			inBoth("to a node", func(f nft.Family) nft.Rule {
				return nft.Join(f.Dest().In(nodeAddrs.of(f)), nft.Accept())
			}),
			inBoth("leaves with an egress address", func(f nft.Family) nft.Rule {
				return nft.Join(leaves, f.Source().In(held.of(f)), nft.Accept())
			}),
			one("would leave with another address", nft.Drop()),
		)},
		{Name: "guard-relayed", Rules: slices.Concat(
			inBoth("leaves with the address that its frame asks for", func(f nft.Family) nft.Rule {
				return nft.Join(onEthernet, nft.Fields(destMAC, f.Source()).In(heldPairs.of(f)), nft.Accept())
			}),
			inBoth("its connection has another address; the daemon will end that", func(f nft.Family) nft.Rule {
				return nft.Join(f.Source().In(held.of(f)),
					nft.Fields(f.Source(), nft.SourcePort).Remember(outdated.of(f), outdatedFor))
			}),
			one("would leave with another address", nft.Drop()),
		)},
	}
}

// clampSegmentSize is "tcp flags & syn != 0 tcp option maxseg size set rt mtu".
func clampSegmentSize() nft.Rule {
	const flagsAt, syn, maxSegmentOption = 13, 0x02, 2
	return nft.Join(nft.L4Proto.Is(nft.Proto(unix.IPPROTO_TCP)),
		nft.Payload(expr.PayloadBaseTransportHeader, flagsAt, 1).Load(1), nft.Rule{
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn}, Xor: []byte{0}},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0}},
			&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
			&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
			&expr.Exthdr{SourceRegister: 1, Type: maxSegmentOption, Offset: 2, Len: 2, Op: expr.ExthdrOpTcpopt},
		})
}
