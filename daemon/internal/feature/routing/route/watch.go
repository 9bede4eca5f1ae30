package route

import (
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// Impact says what a change in the kernel calls for.
type Impact uint8

// The impacts.
const (
	Harmless Impact = iota
	// Damaged means that routing state may be missing or wrong.
	Damaged
	// HostChanged means that links, addresses or settings have to be looked at.
	HostChanged
)

// Port returns the netlink port from which the writes come.
func (k *Kernel) Port() (uint32, error) { return k.conn.Port() }

// Judge compares an event with what is wanted. It is safe for concurrent use.
func (k *Kernel) Judge(e kernelwatch.Event, uplinkRoutesCount bool) Impact {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.damages(e) {
		return Damaged
	}
	if k.changesHost(e, uplinkRoutesCount) {
		return HostChanged
	}
	return Harmless
}

func (k *Kernel) damages(e kernelwatch.Event) bool {
	switch e.Kind {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		r, ours := parseRoute(e.Body)
		key, _ := r.hashes()
		_, wanted := k.want[key]
		return ours || wanted && e.Kind == unix.RTM_NEWROUTE
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		_, ours := rtnl.ParseRule(e.Body)
		return ours
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		if e.Index != k.links.Tunnel {
			return false
		}
		n, permanent := rtnl.ParseNeighbour(e.Body)
		key, whole := Neighbour(n).hashes()
		want, wanted := k.want[key]
		present := e.Kind == unix.RTM_NEWNEIGH && permanent
		return present != wanted || present && want != whole
	case unix.RTM_DELADDR:
		return k.links.has(e.Index) // IPv4 routes go silently with their source address
	}
	return e.Lost() || e.Lowered() && k.links.has(e.Index)
}

func (k *Kernel) changesHost(e kernelwatch.Event, uplinkRoutesCount bool) bool {
	inUse := k.links.has(e.Index) || k.links.Uplink == 0
	switch e.Kind {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		r, _ := parseRoute(e.Body)
		if r.Table != MainTable {
			return r.Dst.Bits() == 0 // a rule that leads to this table now captures more, or less
		}
		return r.Dst.Bits() == 0 || uplinkRoutesCount && r.Link == k.links.Uplink
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return !isEgressRule(e.Body)
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		return inUse || e.Name == owned.Tunnel
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		// Single addresses elsewhere are those of IPVS services and the like, by the thousand.
		bits := e.Body[1]
		return inUse || bits != 32 && bits != 128
	case unix.RTM_NEWNETCONF:
		return e.Index == kernelwatch.AllLinks || k.links.has(e.Index)
	}
	return false
}

// isEgressRule recognises the rules of egress addresses, which come and go with pods and capture no way to a peer.
func isEgressRule(body []byte) bool {
	const headerSize = 12 // struct fib_rule_hdr
	protocol := nlsock.Attributes(body[min(headerSize, len(body)):]).Get(unix.FRA_PROTOCOL)
	return len(protocol) == 1 && protocol[0] == owned.EgressProtocol
}

func (l Links) has(index int32) bool {
	return index == l.Uplink || index == l.Tunnel || index == l.WireGuard
}
