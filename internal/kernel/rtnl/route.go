package rtnl

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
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

// Route is one route.
type Route struct {
	Dst      netip.Prefix
	Via, Src netip.Addr
	Table    uint32
	Link     int32
	Kind     Kind
	// OnLink takes Via as a neighbour without looking for a route to it.
	OnLink bool
	// Metric 0 asks for the family's default.
	Metric uint32
	// Scope is that of a unicast route. IPv6 has none.
	Scope uint8
	// MTU and AdvMSS are only written, and read as zero.
	MTU, AdvMSS uint16
}

// Message appends the request's body to b.
func (r Route) Message(verb Verb, b nlsock.Attributes) nlsock.Message {
	scope, flags := r.Scope, uint32(0)
	switch {
	case verb == Delete:
		scope = unix.RT_SCOPE_NOWHERE
	case r.Kind == Local:
		scope = unix.RT_SCOPE_HOST
	case r.OnLink:
		flags = unix.RTNH_F_ONLINK
	}
	b = append(b, family(r.Dst.Addr()), byte(r.Dst.Bits()), 0, 0, 0, owned.Protocol, scope, byte(r.Kind))
	b = binary.NativeEndian.AppendUint32(b, flags)
	b = b.AddUint32(unix.RTA_TABLE, r.Table).AddAddr(unix.RTA_DST, r.Dst.Addr()).AddUint32(unix.RTA_PRIORITY, r.Metric).
		AddAddr(unix.RTA_GATEWAY, r.Via).AddAddr(unix.RTA_PREFSRC, r.Src).AddUint32(unix.RTA_OIF, uint32(r.Link))
	if r.MTU != 0 || r.AdvMSS != 0 {
		b = b.Add(unix.RTA_METRICS,
			nlsock.Attributes{}.AddUint32(unix.RTAX_MTU, uint32(r.MTU)).
				AddUint32(unix.RTAX_ADVMSS, uint32(r.AdvMSS))...)
	}
	return verb.message(unix.RTM_NEWROUTE, unix.RTM_DELROUTE, b)
}

// Route changes one route.
func (c Conn) Route(verb Verb, r Route) error { return c.Do(r.Message(verb, nil)) }

// Routes lists the routes of all tables that keep picks.
func (c Conn) Routes(keep func(r Route, ours bool) bool) ([]Route, error) {
	routes, err := nlsock.List(c.Socket, unix.RTM_GETROUTE, make(nlsock.Attributes, unix.SizeofRtMsg),
		func(m []byte) (Route, bool) {
			r, ours := ParseRoute(m)
			return r, r.Dst.IsValid() && keep(r, ours)
		})
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	return routes, nil
}

// ToPod recognises, among Podway's routes on a node, one that the plugin made.
func (r Route) ToPod() bool {
	return r.Table == unix.RT_TABLE_MAIN && r.Kind == Unicast && r.Dst.IsSingleIP() && !r.Via.IsValid()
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

// ParseRoute reads a struct rtmsg and its attributes.
func ParseRoute(m []byte) (r Route, ours bool) {
	if len(m) < unix.SizeofRtMsg || m[0] != unix.AF_INET && m[0] != unix.AF_INET6 {
		return Route{}, false
	}
	flags := binary.NativeEndian.Uint32(m[8:])
	r = Route{Table: uint32(m[4]), Kind: Kind(m[7]), OnLink: flags&unix.RTNH_F_ONLINK != 0}
	var dst netip.Addr
	for kind, value := range nlsock.Attributes(m[unix.SizeofRtMsg:]).All() {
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
	if r.Kind == Unicast {
		r.Scope = m[6]
	}
	if r.Kind == Unreachable {
		r.Link = 0 // IPv6 reports lo
	}
	return r, m[5] == owned.Protocol && flags&unix.RTM_F_CLONED == 0
}
