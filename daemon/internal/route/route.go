// Package route keeps the kernel's routes, routing rules, tunnel and neighbour
// entries as planned. It touches only routes and rules with Podway's protocol
// number, and the tunnel with the entries on it. Routes to local pods are the
// attachments' business.
package route

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nlattr"
	"github.com/podway/podway/internal/owned"
)

// Kind is what a route does with a packet.
type Kind uint8

// The kinds in use.
const (
	Unicast     Kind = unix.RTN_UNICAST
	Local       Kind = unix.RTN_LOCAL
	Unreachable Kind = unix.RTN_UNREACHABLE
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

// Route is one route.
type Route struct {
	Dst      netip.Prefix
	Via, Src netip.Addr
	Table    uint32
	Link     int32
	Kind     Kind
	// OnLink takes Via as a neighbour without looking for a route to it.
	OnLink bool
	// Metric is 0 for the family's default.
	Metric uint32
}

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

// toPod recognises a route that the plugin made.
func (r Route) toPod() bool {
	return r.Table == MainTable && r.Kind == Unicast && r.Dst.IsSingleIP() && !r.Via.IsValid()
}

func family(a netip.Addr) byte {
	if a.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (r Route) encode(b nlattr.Run, add bool) (kind uint16, _ nlattr.Run) {
	kind, scope, flags := uint16(unix.RTM_NEWROUTE), byte(unix.RT_SCOPE_UNIVERSE), uint32(0)
	switch {
	case !add:
		kind, scope = unix.RTM_DELROUTE, unix.RT_SCOPE_NOWHERE
	case r.Kind == Local:
		scope = unix.RT_SCOPE_HOST
	case r.OnLink:
		flags = unix.RTNH_F_ONLINK
	}
	b = append(b, family(r.Dst.Addr()), byte(r.Dst.Bits()), 0, 0, 0, owned.Protocol, scope, byte(r.Kind))
	b = binary.NativeEndian.AppendUint32(b, flags)
	b = b.AddUint32(unix.RTA_TABLE, r.Table).AddAddr(unix.RTA_DST, r.Dst.Addr()).AddUint32(unix.RTA_PRIORITY, r.Metric)
	if add {
		b = b.AddAddr(unix.RTA_GATEWAY, r.Via).AddAddr(unix.RTA_PREFSRC, r.Src).AddUint32(unix.RTA_OIF, uint32(r.Link))
	}
	return kind, b
}

// prefix reads an address that is left out when the length is zero.
func prefix(family byte, a netip.Addr, bits byte) netip.Prefix {
	if a.IsValid() {
		return netip.PrefixFrom(a, int(bits))
	}
	if family == unix.AF_INET {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
}

// parseRoute reads a struct rtmsg and its attributes.
func parseRoute(m []byte) (r Route, ours bool) {
	if len(m) < unix.SizeofRtMsg || m[0] != unix.AF_INET && m[0] != unix.AF_INET6 {
		return Route{}, false
	}
	flags := binary.NativeEndian.Uint32(m[8:])
	r = Route{Table: uint32(m[4]), Kind: Kind(m[7]), OnLink: flags&unix.RTNH_F_ONLINK != 0}
	var dst netip.Addr
	for kind, value := range nlattr.Run(m[unix.SizeofRtMsg:]).All() {
		switch kind {
		case unix.RTA_DST:
			dst = value.Addr()
		case unix.RTA_GATEWAY:
			r.Via = value.Addr()
		case unix.RTA_PREFSRC:
			r.Src = value.Addr()
		case unix.RTA_TABLE:
			r.Table = value.Uint32()
		case unix.RTA_OIF:
			r.Link = int32(value.Uint32())
		case unix.RTA_PRIORITY:
			r.Metric = value.Uint32()
		}
	}
	r.Dst = prefix(m[0], dst, m[1])
	if m[0] == unix.AF_INET6 && r.Metric == ipv6DefaultMetric {
		r.Metric = 0
	}
	if r.Kind == Unreachable {
		r.Link = 0 // IPv6 reports lo
	}
	return r, m[5] == owned.Protocol && flags&unix.RTM_F_CLONED == 0
}
