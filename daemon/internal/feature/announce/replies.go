package announce

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

const mostReplyLinks = owned.MarkReplyLink >> owned.MarkReplyLinkShift

// markMask has more bits than the marks need, so that the rules pass over other programs' marks, such as wg-quick's.
const markMask = 0xff0

// learnedHop is the next hop for a router of which only the MAC is known. A permanent neighbour entry has the MAC.
var learnedHop = map[nft.Family]netip.Addr{
	nft.IPv4: netip.MustParseAddr("169.254.113.1"), nft.IPv6: netip.MustParseAddr("fe80::113:1"),
}

// replyLink is a link on which clients may ask for a LoadBalancer address, though the default route of their family
// is on another link.
type replyLink struct {
	machine.Link
	family nft.Family
	// number is the link's in marks and routing tables, from 1.
	number int
	// gateway is that of a further default route on this link. Without one, routerMAC is learned from requests.
	gateway   netip.Addr
	routerMAC net.HardwareAddr
}

func (l replyLink) mark() uint32    { return uint32(l.number) << owned.MarkReplyLinkShift }
func (l replyLink) table() int      { return owned.ReplyTableBase + l.number }
func (l replyLink) hasRouter() bool { return l.gateway.IsValid() || l.routerMAC != nil }

// findReplyLinks takes the links whose subnet holds addresses, and then with BGP all other Ethernet links.
func findReplyLinks(host *machine.Facts, ranges balancer.Ranges, bgp bool) (links []replyLink) {
	var subnets, others []machine.Subnet
	for _, subnet := range host.Subnets {
		if ranges.Overlaps(subnet.Prefix) {
			subnets = append(subnets, subnet)
		} else if bgp {
			others = append(others, subnet)
		}
	}
	numbers := map[machine.Link]int{}
	for _, subnet := range append(subnets, others...) {
		link := replyLink{Link: subnet.Link, family: nft.FamilyOf(subnet.Prefix.Addr())}
		// The kernel lists the preferred default route first.
		gateways := slices.DeleteFunc(slices.Clone(host.Gateways), func(g machine.Gateway) bool {
			return g.V6 != subnet.Prefix.Addr().Is6()
		})
		onLink := slices.IndexFunc(gateways, func(g machine.Gateway) bool { return g.Link == link.Index })
		listed := slices.ContainsFunc(links, func(l replyLink) bool {
			return l.Link == link.Link && l.family == link.family
		})
		full := numbers[link.Link] == 0 && len(numbers) == mostReplyLinks
		if onLink == 0 || listed || full || !isEthernet(link.Index) {
			continue
		}
		if numbers[link.Link] == 0 {
			numbers[link.Link] = len(numbers) + 1
		}
		link.number = numbers[link.Link]
		if onLink > 0 {
			link.gateway = gateways[onLink].Addr
		} else {
			link.routerMAC = learnedMAC(link.Index, link.family)
		}
		links = append(links, link)
	}
	return links
}

func isEthernet(index int) bool {
	link, err := netlink.LinkByIndex(index)
	return err == nil && link.Attrs().EncapType == "ether"
}

// learnedMAC returns what the kernel has for a link's learned router, or nil.
func learnedMAC(link int, family nft.Family) net.HardwareAddr {
	neighbours, _ := nlsock.Retry(func() ([]netlink.Neigh, error) { return netlink.NeighList(link, int(family)) })
	for _, n := range neighbours {
		if n.IP.Equal(learnedHop[family].AsSlice()) && n.State&netlink.NUD_PERMANENT != 0 {
			return n.HardwareAddr
		}
	}
	return nil
}

// applyReplyRoutes makes the routes and rules of owned.ReplyProtocol those of some links, and names what it wrote.
func applyReplyRoutes(links []replyLink, sysctls sysctl.Dir) (wrote []string, err error) {
	for _, family := range nft.Families {
		w := replyWriter{family: family, sysctls: sysctls}
		for _, link := range links {
			if link.family == family && link.hasRouter() {
				w.links = append(w.links, link)
			}
		}
		if applyErr := w.apply(); applyErr != nil && !errors.Is(applyErr, unix.EAFNOSUPPORT) {
			err = errors.Join(err, fmt.Errorf("routing the replies of LoadBalancer addresses: %w", applyErr))
		}
		wrote = append(wrote, w.wrote...)
	}
	return wrote, err
}

// replyWriter works on one family.
type replyWriter struct {
	family  nft.Family
	sysctls sysctl.Dir
	links   []replyLink
	wrote   []string
}

// apply writes the rules first and removes them last, so that no rule means no route, and no route has to be listed.
func (w *replyWriter) apply() error {
	have, err := nlsock.Retry(func() ([]netlink.Rule, error) { return netlink.RuleList(int(w.family)) })
	if err != nil {
		return err
	}
	have = slices.DeleteFunc(have, func(r netlink.Rule) bool {
		return r.Protocol != owned.ReplyProtocol || r.Priority != owned.RuleRequests && r.Priority != owned.RuleReplies
	})
	if len(have)+len(w.links) == 0 {
		return nil
	}
	var want []netlink.Rule
	for _, link := range w.links {
		want = append(want, link.rules()...)
	}
	for _, rule := range rulesWithout(want, have) {
		if err := netlink.RuleAdd(&rule); err != nil {
			return err
		}
		w.note("rule", rule.Table)
	}
	if err := w.applyRoutes(); err != nil {
		return err
	}
	for _, rule := range rulesWithout(have, want) {
		if err := w.removeRule(rule); err != nil {
			return err
		}
	}
	for _, link := range w.links {
		if err := w.checkSourcesByMark(link.Name, "1"); err != nil {
			return err
		}
	}
	return nil
}

func (w *replyWriter) note(what string, table int) {
	w.wrote = append(w.wrote, fmt.Sprintf("IPv%s %s of table %d for LoadBalancer replies", w.family, what, table))
}

// rules send a link's replies to its table. Requests carry the link's number too, but only for the reverse path
// filter, so an earlier rule keeps them in the main table.
func (l replyLink) rules() []netlink.Rule {
	requests := *netlink.NewRule()
	requests.Family, requests.Protocol = int(l.family), owned.ReplyProtocol
	replies := requests
	requests.Priority, requests.Table, requests.IifName = owned.RuleRequests, unix.RT_TABLE_MAIN, l.Name
	requests.Mark, requests.Mask = l.mark()|owned.MarkRequest, new(uint32(markMask))
	replies.Priority, replies.Table = owned.RuleReplies, l.table()
	replies.Mark, replies.Mask = l.mark(), new(uint32(markMask&^owned.MarkRequest))
	return []netlink.Rule{requests, replies}
}

func rulesWithout(rules, others []netlink.Rule) []netlink.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r netlink.Rule) bool {
		return slices.ContainsFunc(others, func(o netlink.Rule) bool {
			return r.Priority == o.Priority && r.Table == o.Table && r.Mark == o.Mark && r.IifName == o.IifName
		})
	})
}

func (w *replyWriter) removeRule(rule netlink.Rule) error {
	if rule.IifName != "" {
		if err := w.checkSourcesByMark(rule.IifName, "0"); err != nil {
			return err
		}
	}
	if err := netlink.RuleDel(&rule); err != nil {
		return err
	}
	w.note("rule", rule.Table)
	return nil
}

// checkSourcesByMark sets whether a strict rp_filter on a link looks at the reply table.
func (w *replyWriter) checkSourcesByMark(link, value string) error {
	if w.family != nft.IPv4 {
		return nil
	}
	key := "ipv4/conf/" + link + "/src_valid_mark"
	changed, err := w.sysctls.Set(key, value)
	if changed {
		w.wrote = append(w.wrote, "sysctl "+key)
	}
	return err
}

func (w *replyWriter) applyRoutes() error {
	have, err := nlsock.Retry(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(int(w.family), &netlink.Route{Protocol: owned.ReplyProtocol},
			netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return err
	}
	for _, route := range have {
		ours := route.Table > owned.ReplyTableBase && route.Table <= owned.ReplyTableBase+mostReplyLinks
		if !ours || slices.ContainsFunc(w.links, func(l replyLink) bool { return sameRoute(route, l.route()) }) {
			continue
		}
		if err := netlink.RouteDel(&route); err != nil {
			return err
		}
		// It fails for a route through a gateway, which has no such entry.
		_ = netlink.NeighDel(&netlink.Neigh{LinkIndex: route.LinkIndex, IP: learnedHop[w.family].AsSlice()})
		w.note("route", route.Table)
	}
	for _, link := range w.links {
		if err := w.addRoute(link, have); err != nil {
			return fmt.Errorf("on %s: %w", link.Name, err)
		}
	}
	return nil
}

func (w *replyWriter) addRoute(link replyLink, have []netlink.Route) error {
	if link.routerMAC != nil && !bytes.Equal(learnedMAC(link.Index, w.family), link.routerMAC) {
		err := netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Index, IP: learnedHop[w.family].AsSlice(), HardwareAddr: link.routerMAC,
			State: netlink.NUD_PERMANENT,
		})
		if err != nil {
			return err
		}
		w.note("router", link.table())
	}
	route := link.route()
	if slices.ContainsFunc(have, func(r netlink.Route) bool { return sameRoute(r, route) }) {
		return nil
	}
	if err := netlink.RouteReplace(&route); err != nil {
		return err
	}
	w.note("route", link.table())
	return nil
}

func (l replyLink) route() netlink.Route {
	via := l.gateway
	if !via.IsValid() {
		via = learnedHop[l.family]
	}
	route := netlink.Route{
		Dst: netipx.PrefixIPNet(netip.PrefixFrom(via, 0).Masked()), Gw: via.AsSlice(), LinkIndex: l.Index,
		Table: l.table(), Protocol: owned.ReplyProtocol,
	}
	if via.Is4() {
		route.Flags = unix.RTNH_F_ONLINK
	}
	return route
}

func sameRoute(a, b netlink.Route) bool {
	return a.Table == b.Table && a.LinkIndex == b.LinkIndex && a.Gw.Equal(b.Gw)
}
