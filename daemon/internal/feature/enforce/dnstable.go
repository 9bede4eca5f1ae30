package enforce

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// domainSet, in the policy table, holds a link and an address for each policy.Opening.
func domainSet(d policy.Domain, f nft.Family) string {
	return "domain" + f.String() + "-" + string(d.ID())
}

func openingMember(o policy.Opening) nft.Member {
	return nft.Member{
		Set:     domainSet(o.Domain, nft.FamilyOf(o.Addr)),
		Element: nft.Element{Key: nft.Concat(nft.Name(o.Link), nft.Addr(o.Addr))},
	}
}

// changeOpenings updates the sets of the domains that the table uses. After an error, and while the
// table is not known, the next pass writes all openings.
func (t *table) changeOpenings(closed, opened []nft.Member) error {
	unused := func(m nft.Member) bool { return !slices.Contains(t.sets, m.Set) }
	closed, opened = slices.DeleteFunc(slices.Clone(closed), unused), slices.DeleteFunc(slices.Clone(opened), unused)
	if !t.known || len(closed)+len(opened) == 0 {
		return nil
	}
	if err := t.writer.Update(closed, opened); err != nil {
		t.forget()
		return err
	}
	t.copy.update(closed, opened)
	return nil
}

// dnsTable returns the table that queues what the servers answer to the pods behind the links.
func dnsTable(links []string, servers []netip.AddrPort) nft.Table {
	pods := nft.Set{Name: "pods", Key: []nftables.SetDatatype{nftables.TypeIFName}}
	for _, link := range links {
		pods.Elements = append(pods.Elements, nft.Element{Key: nft.Name(link)})
	}
	table := nft.Table{Sets: []nft.Set{pods}}
	var fromServers []nft.Rule
	for _, f := range nft.Families {
		set := nft.Set{
			Name: "servers" + f.String(), Key: []nftables.SetDatatype{f.AddrType(), nftables.TypeInetService},
		}
		for _, server := range servers {
			if nft.FamilyOf(server.Addr()) == f {
				set.Elements = append(set.Elements,
					nft.Element{Key: nft.Concat(nft.Addr(server.Addr()), nft.Port(server.Port()))})
			}
		}
		table.Sets = append(table.Sets, set)
		for _, protocol := range []policy.Protocol{policy.UDP, policy.TCP} {
			fromServers = append(fromServers, nft.Join(f.Match(), isProtocol(protocol),
				nft.Fields(f.Source(), nft.SourcePort).In(set.Name), nft.OutName.In(pods.Name), nft.Goto("answer"),
				nft.Comment("from cluster DNS to a pod that has a rule with domainNames")))
		}
	}
	queue := nft.Join(nft.SetMark(owned.MarkDNS), nft.Queue(owned.DNSQueue))
	table.Chains = []nft.Chain{
		{Name: "postrouting", Hook: nft.FilterHook(nft.Postrouting, owned.PriorityPolicyDNS), Rules: fromServers},
		{Name: "answer", Rules: []nft.Rule{
			nft.Join(nft.Reply(), queue, nft.Comment("the pod has asked")),
			nft.Join(nft.ConnState.HasAny(expr.CtStateBitUNTRACKED), nft.FromNoLink(), queue,
				nft.Comment("a cache on the node answers without conntrack")),
		}},
	}
	return table
}

// dnsServers is the value of --cluster-dns.
type dnsServers []netip.AddrPort

func (s *dnsServers) String() string { return strings.Trim(fmt.Sprint([]netip.AddrPort(*s)), "[]") }
func (s *dnsServers) Type() string   { return "address" }

func (s *dnsServers) Set(text string) error {
	const port = 53
	for one := range strings.SplitSeq(text, ",") {
		addr, err := cluster.ParseAddr(one)
		if err != nil {
			return err
		}
		*s = append(*s, netip.AddrPortFrom(addr, port))
	}
	return nil
}
