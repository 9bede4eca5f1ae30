package netconf

import (
	"math"
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// The scopes of a route, as Linux numbers them. podwayctl links this package on other systems too.
const (
	scopeLink = 253
	scopeHost = 254
)

const (
	maxPools  = 16
	maxRanges = 64 // in a pool
	maxRoutes = 1024
)

func parsePools(v value) []ipam.Pool {
	var lists [][]value
	if v.key("subnet").isSet() {
		lists = append(lists, []value{v})
	} else {
		for _, name := range []string{"rangeStart", "rangeEnd", "gateway"} {
			if v.key(name).addr().IsValid() {
				v.key(name).failf("it belongs beside a subnet")
			}
		}
	}
	for _, pool := range v.key("ranges").shortList(maxPools) {
		if _, flat := pool.raw.(map[string]any); flat {
			pool.failf(`ranges is a list of lists: [[{"subnet": ...}], [{"subnet": ...}]]`)
		}
		list := pool.shortList(maxRanges)
		if len(list) == 0 {
			pool.failf("it must hold a range")
		}
		lists = append(lists, list)
	}
	if len(lists) == 0 {
		v.key("ranges").failf(`give ipam.subnet, or ranges such as [[{"subnet": "10.244.1.0/24"}]]`)
	}

	pools := make([]ipam.Pool, len(lists))
	var earlier []ipam.Range
	for i, list := range lists {
		for _, item := range list {
			r := parseRange(item)
			if *v.err != nil {
				return nil
			}
			if len(pools[i]) > 0 && r.Subnet.Addr().Is4() != pools[i][0].Subnet.Addr().Is4() {
				item.key("subnet").failf("%s in the same list is of the other family; give each family its own list",
					pools[i][0].Subnet)
			}
			for _, other := range earlier {
				checkApart(item, r, other)
			}
			pools[i] = append(pools[i], r)
			earlier = append(earlier, r)
		}
	}
	return pools
}

func checkApart(v value, r, other ipam.Range) {
	switch {
	case !r.Subnet.Overlaps(other.Subnet):
	case overlap(r, other):
		v.key("subnet").failf("it overlaps the range %s", other)
	case r.Contains(other.Gateway) || other.Contains(r.Gateway):
		v.key("subnet").failf("it and the range %s would lease each other's gateway", other)
	}
}

func overlap(a, b ipam.Range) bool {
	firstA, lastA, _ := a.Bounds()
	firstB, lastB, _ := b.Bounds()
	return !lastA.Less(firstB) && !lastB.Less(firstA)
}

func parseRange(v value) ipam.Range {
	r := ipam.Range{
		Subnet:  v.key("subnet").prefix(),
		Start:   v.key("rangeStart").addr(),
		End:     v.key("rangeEnd").addr(),
		Gateway: v.key("gateway").addr(),
	}
	if !r.Subnet.IsValid() {
		return r
	}
	for _, text := range []string{
		"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "::/127", "::ffff:0:0/96", "fe80::/10", "ff00::/8",
	} {
		if r.Subnet.Overlaps(netip.MustParsePrefix(text)) {
			v.key("subnet").failf("it overlaps %s, whose addresses cannot be routed to a pod", text)
		}
	}
	if r.Start.IsValid() && !r.Subnet.Contains(r.Start) {
		v.key("rangeStart").failf("it is outside the subnet %s", r.Subnet)
	}
	if r.End.IsValid() && !r.Subnet.Contains(r.End) {
		v.key("rangeEnd").failf("it is outside the subnet %s", r.Subnet)
	}
	if r.End.IsValid() && r.End.Less(r.Start) {
		v.key("rangeEnd").failf("it is below rangeStart %s", r.Start)
	}
	onLink := r.Gateway.IsLinkLocalUnicast() && r.Gateway.Is4() == r.Subnet.Addr().Is4()
	if !r.Gateway.IsValid() {
		r.Gateway = owned.NodeAddr(r.Subnet)
	} else if !r.Subnet.Contains(r.Gateway) && !onLink {
		v.key("gateway").failf("it must be in the subnet %s, or a link-local address of that family", r.Subnet)
	}
	if r.Size() == 0 {
		v.key("subnet").failf("it leaves no address for a pod: the first two, the gateway and an IPv4 broadcast " +
			"address are reserved")
	}
	return r
}

// Route is a route in the pod. Each field but Dst may be zero.
type Route struct {
	Dst     netip.Prefix
	Gateway netip.Addr

	MTU, AdvMSS, Priority, Table int
	// Scope counts only with HasScope, since 0 is the global scope.
	Scope    uint8
	HasScope bool
}

// OnLink reports whether the scope puts the destination on the link itself, or
// nearer. Linux gives a scope to IPv4 routes only.
func (r Route) OnLink() bool { return r.Dst.Addr().Is4() && r.Scope >= scopeLink }

func parseRoutes(v value) []Route {
	var routes []Route
	for _, item := range v.shortList(maxRoutes) {
		r := Route{
			Dst:      item.key("dst").prefix(),
			Gateway:  item.key("gw").addr(),
			MTU:      int(item.key("mtu").number(0, 65535)),
			AdvMSS:   int(item.key("advmss").number(0, 65535)),
			Priority: int(item.key("priority").number(0, math.MaxInt32)),
			Table:    int(item.key("table").number(0, math.MaxInt32)),
			Scope:    uint8(item.key("scope").number(0, scopeHost)),
			HasScope: item.key("scope").isSet(),
		}
		if r.Gateway.IsValid() && r.Gateway.Is4() != r.Dst.Addr().Is4() {
			item.key("gw").failf("it must be of the same family as %s", r.Dst)
		}
		if r.Gateway.IsValid() && r.OnLink() {
			item.key("gw").failf("a route of scope %d has no gateway", r.Scope)
		}
		if !slices.Contains(routes, r) {
			routes = append(routes, r)
		}
	}
	return routes
}
