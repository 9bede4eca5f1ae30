package egress

import (
	"net/netip"

	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// routing is the routing rules, the routes and the tunnel's entries.
type routing struct {
	// tunnel is the link's index, or 0 if there is none.
	tunnel     int
	rules      map[rule]bool
	routes     map[route]bool
	neighbours map[neighbour]bool
}

// rule is a routing rule. Its priority says what kind it is.
type rule struct {
	family   nft.Family
	priority int
	link     string
	table    int
}

// route leads into the tunnel, or with no next hop nowhere.
type route struct {
	table, metric int
	to            netip.Prefix
	via           netip.Addr
}

// neighbour gives the MAC of a next hop or, with endpoint, the address to which frames for a MAC are sent.
type neighbour struct {
	addr     netip.Addr
	mac      model.MAC
	endpoint bool
}

func newRouting(tunnel int) routing {
	return routing{tunnel, map[rule]bool{}, map[route]bool{}, map[neighbour]bool{}}
}

// routing has the ways back to only some members.
func (w wanted) routing(tunnel int, members []*model.Member) routing {
	r := newRouting(tunnel)
	for _, own := range w.Tunnel.Addrs {
		f := nft.FamilyOf(own)
		r.rules[rule{family: f, priority: owned.RuleEgressReturn, table: owned.EgressReturnTable}] = true
		r.rules[rule{family: f, priority: owned.RuleEgressPass}] = true
		r.rules[rule{family: f, priority: owned.RuleEgressEnd}] = true
	}
	var used []netip.Addr
	for _, way := range w.ways {
		used = append(used, way.address)
	}
	numbers := model.Numbers(used)
	for _, way := range w.ways {
		table := owned.EgressTableBase + int(numbers[way.address])
		r.rules[rule{nft.FamilyOf(way.address), owned.RuleEgressPods, way.link, table}] = true
	}
	for a, number := range numbers {
		r.addWayToHolder(a, number, w.Member(w.holders[a]))
	}
	if tunnel != 0 && w.holdsAny() {
		for _, m := range members {
			r.addWayBack(m, w.Tunnel)
		}
	}
	return r
}

// addWayToHolder fills an address's table. When the address moves, only the endpoint of its MAC changes. While the
// MAC has none, the tunnel drops the packets: a route that drops them would also fail a loose rp_filter's look-up.
func (r routing) addWayToHolder(a netip.Addr, number uint32, holder *model.Member) {
	table, everywhere := owned.EgressTableBase+int(number), netip.PrefixFrom(a, 0).Masked()
	r.routes[route{table: table, metric: 2, to: everywhere}] = true // for when the tunnel is deleted
	if r.tunnel == 0 {
		return
	}
	mac := model.AddressMAC(a)
	hop := linkLocal(mac)
	if a.Is4() { // a name for the MAC, from a range that is set aside
		hop = netip.AddrFrom4([4]byte{240, byte(number >> 16), byte(number >> 8), byte(number)})
	}
	r.routes[route{table, 1, everywhere, hop}] = true
	r.neighbours[neighbour{addr: hop, mac: mac}] = true
	if holder != nil && holder.Endpoint.IsValid() {
		r.neighbours[neighbour{holder.Endpoint, mac, true}] = true
	}
}

// addWayBack leads replies to a node's pods through the tunnel. WireGuard would refuse their source on the usual path.
func (r routing) addWayBack(m *model.Member, own model.Tunnel) {
	if !m.Endpoint.IsValid() {
		return
	}
	r.neighbours[neighbour{m.Endpoint, m.MAC, true}] = true
	for _, to := range m.Ranges {
		if !own.Carries(to.Addr()) {
			continue
		}
		hop, metric := linkLocal(m.MAC), 1
		if to.Addr().Is4() {
			// The kernel hashes IPv4 next hops by metric and not by gateway, so with one metric they would all collide.
			b := to.Addr().As4()
			hop, metric = owned.NodeAddr(to), 1+int(b[1]^b[2])
		}
		r.routes[route{owned.EgressReturnTable, metric, to, hop}] = true
		r.neighbours[neighbour{addr: hop, mac: m.MAC}] = true
	}
}

func linkLocal(mac model.MAC) netip.Addr {
	b := [16]byte{0xfe, 0x80}
	copy(b[10:], mac[:])
	return netip.AddrFrom16(b)
}
