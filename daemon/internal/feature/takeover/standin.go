package takeover

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// An adopted pod still believes that its whole range is on its link. The table owned.AdoptedTable has a chain on
// each such pod's veth, which does what the bridge did, and needs no daemon: it takes frames for any MAC, and answers
// neighbour solicitations for any address. The kernel's proxy_arp does the latter for IPv4, but its proxy_ndp would
// need an entry for each pair of pods.

var standInTable = &nftables.Table{Family: nftables.TableFamilyNetdev, Name: owned.AdoptedTable}

type commentedRule struct {
	comment string
	code    nft.Rule
}

func standInRules(link int, mac net.HardwareAddr) []commentedRule {
	return []commentedRule{
		{"answer a neighbour solicitation with this link's MAC", nft.Join(isSolicitation(), answer(link, mac))},
		{"take a frame for the bridge or for another pod", nft.Join(
			metaField(expr.MetaKeyPKTTYPE, 1).Is(string([]byte{unix.PACKET_OTHERHOST})),
			constant(mac), write(expr.PayloadBaseLLHeader, 0, 6),
			constant([]byte{unix.PACKET_HOST}), nft.Rule{
				&expr.Meta{Key: expr.MetaKeyPKTTYPE, SourceRegister: true, Register: 1},
			})},
	}
}

func metaField(key expr.MetaKey, size uint32) nft.Field {
	return nft.Field{Size: size, Load: func(r uint32) nft.Rule { return nft.Rule{&expr.Meta{Key: key, Register: r}} }}
}

func constant(data []byte) nft.Rule { return nft.Rule{&expr.Immediate{Register: 1, Data: data}} }

// write stores register 1 in the packet.
func write(base expr.PayloadBase, offset, size uint32) nft.Rule {
	return nft.Rule{
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: base, Offset: offset, Len: size},
	}
}

// writeSummed stores register 1 in an ICMPv6 message, and adds the difference to its checksum.
func writeSummed(offset, size uint32) nft.Rule {
	const checksumAt = 2
	return nft.Rule{&expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset,
		Len: size, CsumType: expr.CsumTypeInet, CsumOffset: checksumAt,
	}}
}

// The layout of a solicitation or an advertisement with one option, a MAC.
const flagsAt, targetAt, optionAt, messageSize = 4, 8, 24, 32

var target = nft.Payload(expr.PayloadBaseTransportHeader, targetAt, 16)

// isSolicitation leaves out the check for duplicates, which has no source, and link-local addresses.
func isSolicitation() nft.Rule {
	const lengthAt = 4
	return nft.Join(metaField(expr.MetaKeyPROTOCOL, 2).Is(nft.Port(unix.ETH_P_IPV6)),
		nft.L4Proto.Is(nft.Proto(unix.IPPROTO_ICMPV6)),
		nft.Payload(expr.PayloadBaseTransportHeader, 0, 1).Is(string([]byte{solicitation})),
		nft.Payload(expr.PayloadBaseNetworkHeader, lengthAt, 2).Is(nft.Port(messageSize)),
		nft.IPv6.Source().IsNot(nft.Addr(netip.IPv6Unspecified())),
		nft.Payload(expr.PayloadBaseTransportHeader, targetAt, 2).IsNot("\xfe\x80"))
}

// answer turns a solicitation into its advertisement, and sends that back.
func answer(link int, mac net.HardwareAddr) nft.Rule {
	const sourceAt, destAt, sourceMACAt = 8, 24, 6
	frame, ip, icmp := expr.PayloadBaseLLHeader, expr.PayloadBaseNetworkHeader, expr.PayloadBaseTransportHeader
	return nft.Join(
		nft.Payload(frame, sourceMACAt, 6).Load(1), write(frame, 0, 6), constant(mac), write(frame, sourceMACAt, 6),
		// The checksum covers the addresses too, where the target takes the place of the destination. The library
		// cannot ask the kernel to see to that, so the same exchange is made inside the message.
		target.Load(2), nft.IPv6.Dest().Load(1), write(icmp, targetAt, 16),
		nft.IPv6.Source().Load(1), write(ip, destAt, 16),
		nft.Rule{
			&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 2, Base: ip, Offset: sourceAt, Len: 16},
		},
		nft.IPv6.Source().Load(1), writeSummed(targetAt, 16),
		constant([]byte{advertisement, 0}), writeSummed(0, 2),
		constant([]byte{fromRouter | solicited | override, 0, 0, 0}), writeSummed(flagsAt, 4),
		constant(append([]byte{targetMACOption, 1}, mac...)), writeSummed(optionAt, 8),
		constant(binary.NativeEndian.AppendUint32(nil, uint32(link))),
		nft.Rule{&expr.Dup{RegDev: 1, IsRegDevSet: true}, &expr.Verdict{Kind: expr.VerdictDrop}})
}

func addStandIn(conn *nftables.Conn, table *nftables.Table, link string, rules []commentedRule) {
	conn.AddTable(table)
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: link, Device: link, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	for _, rule := range rules {
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: rule.code,
			UserData: userdata.AppendString(nil, userdata.TypeComment, rule.comment),
		})
	}
}

// checkStandIn asks the kernel with a transaction that ends where it began.
func checkStandIn() error {
	const loopback = 1
	table := &nftables.Table{Family: nftables.TableFamilyNetdev, Name: owned.AdoptedTable + "-check"}
	err := iptables.Transact(func(conn *nftables.Conn) error {
		addStandIn(conn, table, "lo", standInRules(loopback, make(net.HardwareAddr, 6)))
		conn.DelTable(table)
		return nil
	})
	if err != nil {
		return fmt.Errorf("the kernel refuses the rules that adopted pods need (it takes CONFIG_NF_TABLES_NETDEV and "+
			"the module nft_dup_netdev): %w", err)
	}
	return nil
}

// applyStandIn gives each adopted pod its chain, and removes those whose link is gone. A chain stays while its link
// does, whatever befalls the record. With no links, it removes all.
func applyStandIn(links *device.Links, adopted []attachment.Record) (changed bool, err error) {
	have, err := iptables.Read(nft.Family(unix.NFPROTO_NETDEV), owned.AdoptedTable)
	if err != nil {
		return false, err
	}
	if links == nil {
		have.Delete()
		return have.Commit()
	}
	counts := map[string]int{}
	for _, rule := range have.Rules {
		counts[rule.Chain]++
	}
	var changes []func(*nftables.Conn) error
	for _, pod := range adopted {
		link, err := links.Find(pod.HostLink)
		if err != nil {
			return false, err
		}
		if link == nil {
			continue
		}
		if rules := standInRules(link.Attrs().Index, pod.HostMAC()); counts[pod.HostLink] != len(rules) {
			changes = append(changes, func(conn *nftables.Conn) error {
				addStandIn(conn, standInTable, pod.HostLink, rules)
				return nil
			})
		}
	}
	if len(changes) > 0 {
		if err := iptables.Transact(changes...); err != nil {
			return false, fmt.Errorf("writing nftables table netdev %s: %w", owned.AdoptedTable, err)
		}
		return true, nil
	}
	return pruneStandIn(*links, have)
}

func pruneStandIn(links device.Links, table *iptables.Table) (changed bool, err error) {
	gone := slices.DeleteFunc(slices.Clone(table.Chains), func(chain nft.ChainInfo) bool {
		link, err := links.Find(chain.Name)
		return link != nil || err != nil
	})
	if len(gone) == len(table.Chains) {
		table.Delete()
		return table.Commit()
	}
	for _, chain := range gone {
		table.DeleteChains(chain.Name)
	}
	return table.Commit()
}
