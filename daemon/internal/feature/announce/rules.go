package announce

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const (
	// The kernel remembers for routerMemory which MACs have brought requests from beyond a link's subnet.
	// The daemon looks at that every learnEvery.
	routerMemory = 5 * time.Second
	learnEvery   = 400 * time.Millisecond
)

// rulesPart keeps owned.BalancerTable and the routes for replies.
type rulesPart struct {
	*Feature
	table  *nft.Writer
	reader *nft.Reader
	// hasRoutes says that some link has a route for replies, which the kernel's events may concern.
	hasRoutes atomic.Bool

	// addresses were taken from view, and links from host.
	addresses []netip.Addr
	view      *balancer.View
	links     []replyLink
	host      *machine.Facts
}

func newRulesPart(f *Feature) *rulesPart {
	return &rulesPart{Feature: f, table: nft.NewWriter(owned.BalancerTable)}
}

func (p *rulesPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	view, network := p.Balancer.Get(), p.Network.Get()
	if view == nil || view.Restored || network == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	addresses, links := p.addresses, slices.Clone(p.links)
	if view != p.view {
		addresses = slices.SortedFunc(maps.Keys(view.Addresses), netip.Addr.Compare)
	}
	if network.Host != p.host {
		links = findReplyLinks(network.Host, p.BalancerRanges, p.Node.BGP)
	}
	learning, learnErr := p.learnRouters(links)
	linksChanged := !reflect.DeepEqual(links, p.links)
	result := reconcile.Result{Planned: p.view == nil || linksChanged || !slices.Equal(addresses, p.addresses)}
	p.addresses, p.view, p.links, p.host = addresses, view, links, network.Host
	if learning {
		result.Again = learnEvery
	}
	if full {
		p.table.Forget()
	}
	if full || result.Planned {
		written, err := p.table.Apply(render(addresses, links))
		result.Note(written, "nftables table "+owned.BalancerTable)
		if err != nil {
			return result, fmt.Errorf("writing the nftables table %s: %w", owned.BalancerTable, err)
		}
	}
	if !full && !linksChanged {
		return result, learnErr
	}
	p.hasRoutes.Store(slices.ContainsFunc(links, replyLink.hasRouter))
	wrote, err := applyReplyRoutes(links, p.Node.Folders.Sysctls)
	for _, what := range wrote {
		result.Note(true, what)
	}
	return result, errors.Join(learnErr, err)
}

// learnRouters finds the router of each link that has no default route. A router stays until another has replaced it.
func (p *rulesPart) learnRouters(links []replyLink) (learning bool, err error) {
	for i := range links {
		link := &links[i]
		if link.gateway.IsValid() {
			continue
		}
		learning = true
		if p.reader == nil {
			if p.reader, err = nft.OpenReader(); err != nil {
				return true, err
			}
		}
		senders, err := p.reader.Elements(nft.Inet(owned.BalancerTable), link.routersSet())
		if err != nil {
			return true, fmt.Errorf("reading the routers of %s: %w", link.Name, err)
		}
		known := func(e nft.ElementInfo) bool { return e.Key == string(link.routerMAC) }
		if len(senders) > 0 && !slices.ContainsFunc(senders, known) {
			link.routerMAC = []byte(senders[0].Key)
		}
	}
	return learning, nil
}

func addressesSet(f nft.Family) string { return "addresses" + f.String() }

func (l replyLink) routersSet() string { return fmt.Sprintf("routers%s-%d", l.family, l.number) }

func render(addresses []netip.Addr, links []replyLink) (table nft.Table) {
	var forward []nft.Rule
	for _, f := range nft.Families {
		set := nft.Set{Name: addressesSet(f), Key: []nftables.SetDatatype{f.AddrType()}}
		for _, a := range addresses {
			if nft.FamilyOf(a) == f {
				set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(a)})
			}
		}
		table.Sets = append(table.Sets, set)
		// A reset would end connections in the moment in which a proxy's rules are missing.
		forward = append(forward, nft.Join(f.Match(), f.Dest().In(set.Name), nft.InName.IsNot(owned.PodLinkPrefix),
			nft.Drop(), nft.Comment("no Service has this port, and a router would send the packet back here")))
	}
	if len(links) > 0 {
		addReplyMarks(&table, links)
		forward = append(forward, nft.Join(nft.Mark.HasAny(owned.MarkRequest), nft.ConnMark.HasAny(owned.MarkReplyLink),
			nft.ClearMark(owned.MarkRequest|owned.MarkReplyLink), nft.Comment("the request has been routed")))
	}
	table.Chains = append(table.Chains,
		nft.Chain{Name: "forward", Hook: nft.FilterHook(nft.Forward, owned.PriorityBalancerForward), Rules: forward})
	return table
}

// addReplyMarks marks each connection that comes in by a link through which the node has no route to the client.
func addReplyMarks(table *nft.Table, links []replyLink) {
	var requests, replies []nft.Rule
	for _, link := range links {
		f, arrives := link.family, nft.Join(link.family.Match(), nft.InName.Is(nft.Name(link.Name)))
		foreign := nft.Join(arrives, nft.ConnState.HasAny(expr.CtStateBitNEW), f.Dest().In(addressesSet(f)),
			noWayBack())
		requests = append(requests,
			nft.Join(foreign, setConnMark(link.mark()), nft.Comment("replies must leave by this link")))
		if !link.gateway.IsValid() {
			table.Sets = append(table.Sets, nft.Set{
				Name: link.routersSet(), Key: []nftables.SetDatatype{nftables.TypeEtherAddr}, Dynamic: true,
			})
			requests = append(requests, nft.Join(foreign, frameSource.read().Remember(link.routersSet(), routerMemory),
				nft.Comment("the sender is this link's router")))
		}
		replies = append(replies, nft.Join(f.Match(), hasConnMark(link.mark()), nft.Reply(), nft.SetMark(link.mark()),
			nft.Accept(), nft.Comment("a reply that leaves by "+link.Name)))
		requests = append(requests, nft.Join(arrives, hasConnMark(link.mark()),
			nft.SetMark(link.mark()|owned.MarkRequest), nft.Comment("lets the request pass the reverse path filter")))
	}
	reroute := &nft.Hook{Type: nftables.ChainTypeRoute, Point: nft.Output, Priority: owned.PriorityBalancerMark}
	table.Chains = append(table.Chains,
		nft.Chain{
			Name: "prerouting", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityBalancerMark),
			Rules: slices.Concat(replies, requests),
		},
		nft.Chain{Name: "output", Hook: reroute, Rules: replies})
}

// noWayBack matches a packet whose source is not routed through the link that the packet came in by.
func noWayBack() nft.Rule {
	return nft.Rule{
		&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: word(0)},
	}
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func maskedConnMark(and, xor uint32) nft.Rule {
	return append(nft.ConnMark.Load(1),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(and), Xor: word(xor)})
}

func hasConnMark(mark uint32) nft.Rule {
	return append(maskedConnMark(owned.MarkReplyLink, 0), &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: word(mark)})
}

func setConnMark(mark uint32) nft.Rule {
	return append(maskedConnMark(^uint32(owned.MarkReplyLink), mark),
		&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1})
}
