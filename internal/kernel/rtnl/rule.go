package rtnl

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// Rule is a routing rule that looks a table up. It has a From or a To.
type Rule struct {
	Priority uint32
	From, To netip.Prefix
	Table    uint32
	// UnlessMark skips packets that have one of these mark bits.
	UnlessMark uint32
	// UDPPort, if set, selects UDP packets to that port.
	UDPPort uint16
	// MinBits, if set, ignores routes with a shorter prefix.
	MinBits uint32

	family byte // only of a rule that has neither From nor To
}

// Message appends the request's body to b.
func (r Rule) Message(verb Verb, b nlsock.Attributes) nlsock.Message {
	af := r.family
	if r.From.IsValid() {
		af = family(r.From.Addr())
	} else if r.To.IsValid() {
		af = family(r.To.Addr())
	}
	b = append(b, af, byte(max(r.To.Bits(), 0)), byte(max(r.From.Bits(), 0)), 0, 0, 0, 0, unix.FR_ACT_TO_TBL, 0, 0,
		0, 0)
	b = b.AddUint32(unix.FRA_PRIORITY, r.Priority).AddUint32(unix.FRA_TABLE, r.Table).
		Add(unix.FRA_PROTOCOL, owned.Protocol).
		AddAddr(unix.FRA_SRC, r.From.Addr()).AddAddr(unix.FRA_DST, r.To.Addr())
	if r.UnlessMark != 0 {
		b = b.AddUint32(unix.FRA_FWMARK, 0).AddUint32(unix.FRA_FWMASK, r.UnlessMark)
	}
	if r.UDPPort != 0 {
		b = b.Add(unix.FRA_IP_PROTO, unix.IPPROTO_UDP).
			AddUint32(unix.FRA_DPORT_RANGE, uint32(r.UDPPort)<<16|uint32(r.UDPPort))
	}
	if r.MinBits != 0 {
		b = b.AddUint32(unix.FRA_SUPPRESS_PREFIXLEN, r.MinBits-1)
	}
	return verb.message(unix.RTM_NEWRULE, unix.RTM_DELRULE, b)
}

// Rule changes one rule.
func (c Conn) Rule(verb Verb, r Rule) error { return c.Do(r.Message(verb, nil)) }

// ParseRule reads a struct fib_rule_hdr and its attributes.
func ParseRule(m []byte) (r Rule, ours bool) {
	const headerSize = 12
	if len(m) < headerSize {
		return Rule{}, false
	}
	for kind, value := range nlsock.Attributes(m[headerSize:]).All() {
		switch kind {
		case unix.FRA_PRIORITY:
			r.Priority = value.Uint32()
		case unix.FRA_TABLE:
			r.Table = value.Uint32()
		case unix.FRA_DST:
			r.To = validPrefix(value.Addr(), m[1])
		case unix.FRA_SRC:
			r.From = validPrefix(value.Addr(), m[2])
		case unix.FRA_FWMASK:
			r.UnlessMark = value.Uint32()
		case unix.FRA_DPORT_RANGE:
			r.UDPPort = uint16(value.Uint32()) // the first and the last port are one
		case unix.FRA_SUPPRESS_PREFIXLEN:
			r.MinBits = value.Uint32() + 1 // "none" is all ones
		case unix.FRA_PROTOCOL:
			ours = len(value) > 0 && value[0] == owned.Protocol
		}
	}
	if !r.From.IsValid() && !r.To.IsValid() {
		r.family = m[0]
	}
	return r, ours
}

// validPrefix is zero if the length does not fit the address.
func validPrefix(a netip.Addr, bits byte) netip.Prefix {
	if p := netip.PrefixFrom(a, int(bits)); p.IsValid() {
		return p
	}
	return netip.Prefix{}
}
