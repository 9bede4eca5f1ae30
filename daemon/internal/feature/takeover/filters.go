package takeover

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
)

// applyFilters keeps the table owned.TakeOverTable, which exists only while it has something to do.
func applyFilters(
	writer *nft.Writer, r record, pods []attachment.Record, nodes *cluster.List[*cluster.Node],
) (changed bool, err error) {
	table := tunnelFilter(r, nodes)
	table.Chains = slices.Concat(table.Chains, closedLinks(r), oldHostPorts(r.OldPorts, pods))
	if len(table.Chains) == 0 {
		return writer.Delete()
	}
	return writer.Apply(table)
}

// tunnelFilter keeps a pod, or a machine that is no node, from forging a source inside a packet for the network's
// tunnel. The nodes are nil until they are known.
func tunnelFilter(r record, nodes *cluster.List[*cluster.Node]) (table nft.Table) {
	if r.Finished || r.Own == nil || r.Own.Backend != cluster.BackendVXLAN {
		return table
	}
	const vniAt = 12 // after the UDP header and four bytes of flags
	vni := binary.BigEndian.AppendUint32(nil, uint32(max(r.Own.V4.VNI, r.Own.V6.VNI)))[1:]
	forTunnel := nft.Join(nft.L4Proto.Is(nft.Proto(unix.IPPROTO_UDP)), nft.DestPort.Is(nft.Port(r.port())),
		nft.Payload(expr.PayloadBaseTransportHeader, vniAt, 3).Is(string(vni)))
	rules := []nft.Rule{nft.Join(nft.InName.Is(owned.PodLinkPrefix), forTunnel, nft.Drop(),
		nft.Comment("a pod may not send packets to "+r.network.Title+"'s tunnel"))}
	for _, f := range nft.Families {
		if nodes == nil || !r.network.FiltersSenders {
			break
		}
		senders := nft.Set{Name: "senders" + f.String(), Key: []nftables.SetDatatype{f.AddrType()}}
		for _, peer := range foreign.Peers(r.Node, *nodes, f == nft.IPv6) {
			senders.Elements = append(senders.Elements, nft.Element{Key: nft.Addr(peer.Public)})
		}
		table.Sets = append(table.Sets, senders)
		rules = append(rules, nft.Join(forTunnel, f.Match(), f.Source().NotIn(senders.Name), nft.Drop(),
			nft.Comment("a tunnel packet from an address that no Node has")))
	}
	hook := nft.FilterHook(nft.Prerouting, owned.PriorityForeignTunnel)
	table.Chains = []nft.Chain{{Name: "tunnel", Hook: hook, Rules: rules}}
	return table
}

// closedLinks hold back a pod that the network's plugin starts after its policy rules have gone, until it is adopted.
func closedLinks(r record) []nft.Chain {
	if !r.PolicyRetired || r.Finished {
		return nil
	}
	drop := nft.Join(nft.Drop(), nft.Comment("no policy holds this link until it is adopted"))
	from, to := nft.Join(nft.InName.Is(r.Layout.LinkPrefix), drop), nft.Join(nft.OutName.Is(r.Layout.LinkPrefix), drop)
	return []nft.Chain{
		{Name: "input", Hook: nft.FilterHook(nft.Input, owned.PriorityNodeFilter), Rules: []nft.Rule{from}},
		{Name: "forward", Hook: nft.FilterHook(nft.Forward, owned.PriorityNodeFilter), Rules: []nft.Rule{from, to}},
	}
}

// oldHostPorts decide before the rules that portmap left in legacy iptables, which would lead a port to a pod
// that is gone. A port leads to the pod that has it now, or stays with the node.
func oldHostPorts(ports []netconf.HostPort, pods []attachment.Record) []nft.Chain {
	if len(ports) == 0 {
		return nil
	}
	var rules []nft.Rule
	for _, f := range nft.Families {
		for _, port := range ports {
			rules = append(rules, overrideHostPort(f, port, pods)...)
		}
	}
	local := nft.Rule{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
	toPorts := nft.Join(local, nft.Jump("old-hostports"), nft.Comment("portmap may have a rule for this"))
	toLoopback := nft.Join(nft.IPv4.Match(), nft.IPv4.Dest().Within(netip.MustParsePrefix("127.0.0.0/8")), nft.Return(),
		nft.Comment("hostPorts on the loopback are for the node alone"))
	return []nft.Chain{
		{Name: "old-hostports", Rules: rules},
		{Name: "prerouting", Hook: nft.NATHook(nft.Prerouting, owned.PriorityOldHostPorts),
			Rules: []nft.Rule{toLoopback, toPorts}},
		{Name: "output", Hook: nft.NATHook(nft.Output, owned.PriorityOldHostPorts), Rules: []nft.Rule{toPorts}},
	}
}

func overrideHostPort(f nft.Family, old netconf.HostPort, pods []attachment.Record) (rules []nft.Rule) {
	toPort := nft.Join(f.Match(), nft.L4Proto.Is(nft.Proto(old.Protocol.Number())),
		nft.DestPort.Is(nft.Port(old.HostPort)))
	dnat := expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: 1}
	withPort := dnat
	withPort.RegProtoMin = 2
	for _, pod := range pods {
		addr := cluster.OfFamily(pod.Addrs, f == nft.IPv6)
		for _, port := range pod.HostPorts {
			if port.Protocol != old.Protocol || port.HostPort != old.HostPort || !serves(port, addr) {
				continue
			}
			rules = append(rules, nft.Join(toPort, toHostIP(port), constant(addr.AsSlice()),
				nft.Rule{&expr.Immediate{Register: 2, Data: []byte(nft.Port(port.ContainerPort))}, &withPort},
				nft.Comment(fmt.Sprintf("hostPort %s of link %s", port, pod.HostLink))))
		}
	}
	return append(rules, nft.Join(toPort, f.Dest().Load(1), nft.Rule{&dnat},
		nft.Comment("no pod has this hostPort now")))
}

// serves reports whether a hostPort leads to an address of its pod.
func serves(port netconf.HostPort, pod netip.Addr) bool {
	return pod.IsValid() && cmp.Or(port.HostIP, pod).Is4() == pod.Is4()
}

func toHostIP(port netconf.HostPort) nft.Rule {
	if !port.HostIP.IsValid() || port.HostIP.IsUnspecified() {
		return nil
	}
	return nft.FamilyOf(port.HostIP).Dest().Is(nft.Addr(port.HostIP))
}
