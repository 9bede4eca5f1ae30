// Package route keeps the kernel's routes, routing rules, tunnel and neighbour
// entries as planned. It touches only routes and rules with Podway's protocol
// number, and the tunnel with the entries on it. Routes to local pods are the
// attachments' business.
package route

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
)

// The kinds of route in use.
const (
	Unicast     = rtnl.Unicast
	Local       = rtnl.Local
	Unreachable = rtnl.Unreachable
)

// MainTable is the kernel's main routing table, and LocalTable that of its own addresses.
const (
	MainTable  = unix.RT_TABLE_MAIN
	LocalTable = unix.RT_TABLE_LOCAL
)

// Loopback is the index of lo.
const Loopback = 1

// ipv6DefaultMetric is what the kernel makes of metric 0.
const ipv6DefaultMetric = 1024

// Route is one route. Its metric is 0 for the family's default.
type Route rtnl.Route

type routeKey struct {
	dst           netip.Prefix
	table, metric uint32
}

func (r Route) hashes() (key, whole hash) {
	return hashOf(routeKey{r.Dst, r.Table, r.Metric}), hashOf(r)
}

func (r Route) String() string {
	if r.Table == MainTable {
		return "route to " + r.Dst.String()
	}
	return fmt.Sprintf("route to %s in table %d", r.Dst, r.Table)
}

func (r Route) toPod() bool { return rtnl.Route(r).ToPod() }

func (r Route) message(verb rtnl.Verb, b nlsock.Attributes) nlsock.Message {
	if verb == rtnl.Delete { // wherever it leads
		r.Via, r.Src, r.Link = netip.Addr{}, netip.Addr{}, 0
	}
	return rtnl.Route(r).Message(verb, b)
}

func parseRoute(m []byte) (Route, bool) {
	r, ours := rtnl.ParseRoute(m)
	if r.Dst.Addr().Is6() && r.Metric == ipv6DefaultMetric {
		r.Metric = 0
	}
	return Route(r), ours
}
