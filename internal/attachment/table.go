package attachment

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

const sourceChain = "source-check"

// render returns the table podway-pods. Of the pods, only those with hostPorts count.
// Without any, it has no NAT chains, which would cost every new connection.
func render(ports portMap, serviceRanges []netip.Prefix) nft.Table {
	toPod := nft.OutName.Is(owned.PodLinkPrefix)
	loopback := netip.PrefixFrom(netip.AddrFrom4([4]byte{127}), 8)
	toLoopback := nft.Join(nft.IPv4.Match(), nft.IPv4.Dest().Within(loopback))
	toHostPorts := nft.Join(nft.ToThisHost(),
		nft.Jump("hostports"), nft.Comment("a connection to this node may be for a hostPort"))
	masquerade := nft.Rule{&expr.Masq{}}
	notTranslated := nft.Join(nft.ConnStatus.HasNone(nft.StatusDNAT), nft.Return(),
		nft.Comment("its destination is not translated"))

	var table nft.Table
	var lookups []nft.Rule
	for _, r := range serviceRanges {
		f := nft.FamilyOf(r.Addr())
		lookups = append(lookups, nft.Join(f.Match(), f.Dest().Within(r), nft.Return(),
			nft.Comment("under IPVS a ClusterIP is a local address, but has no hostPorts")))
	}
	hairpins := []nft.Rule{notTranslated}
	for _, f := range nft.Families {
		dnat := nft.Rule{&expr.NAT{
			Type: expr.NATTypeDestNAT, Family: uint32(f),
			RegAddrMin: unix.NFT_REG32_00, RegProtoMin: unix.NFT_REG32_00 + f.Dest().Size/4,
		}}
		bound, wild, hairpin := ports.sets(f)
		table.Sets = append(table.Sets, bound, wild, hairpin)
		lookups = append(lookups,
			nft.Join(f.Match(), nft.Fields(f.Dest(), nft.L4Proto, nft.DestPort).Map(bound.Name), dnat,
				nft.Comment("hostPorts that name a hostIP")),
			nft.Join(f.Match(), nft.Fields(nft.L4Proto, nft.DestPort).Map(wild.Name), dnat,
				nft.Comment("hostPorts on all of the node's addresses")))
		hairpins = append(hairpins,
			nft.Join(toPod, f.Match(), nft.Fields(f.Source(), f.Dest()).In(hairpin.Name), masquerade,
				nft.Comment("a pod reaches itself through its hostPort")))
	}
	table.Chains = []nft.Chain{
		{Name: sourceChain, Hook: nft.FilterHook(nft.Prerouting, owned.PrioritySourceCheck), Rules: []nft.Rule{
			nft.Join(nft.InName.IsNot(owned.PodLinkPrefix), nft.Return(), nft.Comment("not from a pod")),
			// The node's routes say which addresses a pod has.
			nft.Join(nft.NoRouteBack(), nft.Drop(), nft.Comment("a pod may send only from its own addresses")),
			// route_localnet would else open the node's loopback to a pod with a hostPort.
			nft.Join(toLoopback, nft.Drop(), nft.Comment("a pod may not reach the node's loopback")),
		}},
	}
	if len(ports) == 0 {
		return table
	}
	table.Chains = append(table.Chains, []nft.Chain{
		{Name: "hostports", Rules: lookups},
		{Name: "prerouting", Hook: nft.NATHook(nft.Prerouting, owned.PriorityHostPorts), Rules: []nft.Rule{
			nft.Join(toLoopback, nft.Return(), nft.Comment("hostPorts on the loopback are for the node alone")),
			toHostPorts,
		}},
		{Name: "output", Hook: nft.NATHook(nft.Output, owned.PriorityHostPorts), Rules: []nft.Rule{
			// IPv6 has no route_localnet.
			nft.Join(nft.IPv6.Match(), nft.IPv6.Dest().Is(nft.Addr(netip.IPv6Loopback())), nft.Return(),
				nft.Comment("no hostPorts on ::1, which a pod could not answer")),
			toHostPorts,
		}},
		{Name: "postrouting", Hook: nft.NATHook(nft.Postrouting, owned.PriorityHairpin), Rules: append(hairpins,
			nft.Join(toPod, nft.IPv4.Match(), nft.IPv4.Source().Within(loopback), masquerade,
				nft.Comment("the node reaches a hostPort through its loopback")))},
	}...)
	return table
}

// tableExists reports whether the source check has its rules.
func tableExists() bool { return hasRules(owned.PodsTable, sourceChain) }

// syncTable makes the table agree with the attachments whose veth exists.
func (s *session) syncTable() (changed bool, err error) {
	// Closing the socket after a write waits for the kernel, so unlock first.
	writer := nft.NewWriter(owned.PodsTable)
	defer writer.Close()
	if err := s.locks.lockTable(); err != nil {
		return false, err
	}
	defer s.locks.unlockTable()
	ports, err := s.wantedPorts()
	if err != nil {
		return false, err
	}
	node, _, _ := nodestate.Read(s.dataDir) // a damaged file must not hold up DEL
	return writer.Apply(render(ports, node.ServiceCIDRs))
}

func (s *session) wantedPorts() (portMap, error) {
	entries, err := s.entries()
	if err != nil {
		return nil, err
	}
	inKernel, err := readPorts()
	if err != nil {
		return nil, err
	}
	records := map[string]*Record{}
	needed := len(inKernel) > 0
	for _, e := range entries {
		records[hostLink(e.key)] = e.record
		needed = needed || e.record != nil && len(e.record.HostPorts) > 0
	}
	if !needed {
		return nil, nil
	}
	links, err := s.readLinks()
	if err != nil {
		return nil, err
	}
	var live []*Record
	for name, link := range links {
		if r := records[name]; r != nil {
			live = append(live, r)
		} else if r, ok := parseAlias(link.Alias); ok && r.HostLink == name {
			// Its record is lost, or in another data folder: it keeps what it has.
			r.HostPorts = inKernel.of(&r)
			live = append(live, &r)
		}
	}
	// Link indexes only grow, so the newest pod is added last and wins.
	slices.SortFunc(live, func(a, b *Record) int {
		return cmp.Compare(links[a.HostLink].Index, links[b.HostLink].Index)
	})
	ports := portMap{}
	for _, r := range live {
		ports.add(r)
	}
	return ports, nil
}
