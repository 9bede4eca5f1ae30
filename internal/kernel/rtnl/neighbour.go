package rtnl

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// MAC is an Ethernet address.
type MAC [6]byte

// Neighbour is a permanent entry. It gives the MAC of the next hop Addr or,
// with Forward, the tunnel endpoint Addr that frames for the MAC go to.
type Neighbour struct {
	Addr    netip.Addr
	Link    int32
	MAC     MAC
	Forward bool
}

func appendNdmsg(b nlsock.Attributes, family byte, link int32, state uint16, flags byte) nlsock.Attributes {
	b = binary.NativeEndian.AppendUint32(append(b, family, 0, 0, 0), uint32(link))
	return append(binary.NativeEndian.AppendUint16(b, state), flags, 0)
}

// NeighbourQuery asks a dump for the entries of one link.
func NeighbourQuery(family byte, link int32) nlsock.Attributes {
	return appendNdmsg(nil, family, 0, 0, 0).AddUint32(unix.NDA_IFINDEX, uint32(link))
}

// Message appends the request's body to b.
func (n Neighbour) Message(verb Verb, b nlsock.Attributes) nlsock.Message {
	if n.Forward {
		b = appendNdmsg(b, unix.AF_BRIDGE, n.Link, unix.NUD_PERMANENT, unix.NTF_SELF)
	} else {
		b = appendNdmsg(b, family(n.Addr), n.Link, unix.NUD_PERMANENT, 0)
	}
	return verb.message(unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH,
		b.AddAddr(unix.NDA_DST, n.Addr).Add(unix.NDA_LLADDR, n.MAC[:]...))
}

// Neighbour changes one entry.
func (c Conn) Neighbour(verb Verb, n Neighbour) error { return c.Do(n.Message(verb, nil)) }

// ParseNeighbour reads a struct ndmsg and its attributes.
func ParseNeighbour(m []byte) (n Neighbour, permanent bool) {
	if len(m) < unix.SizeofNdMsg {
		return Neighbour{}, false
	}
	attrs := nlsock.Attributes(m[unix.SizeofNdMsg:])
	n = Neighbour{
		Addr: attrs.Get(unix.NDA_DST).Addr(), Link: int32(binary.NativeEndian.Uint32(m[4:])),
		Forward: m[0] == unix.AF_BRIDGE,
	}
	copy(n.MAC[:], attrs.Get(unix.NDA_LLADDR))
	return n, binary.NativeEndian.Uint16(m[8:])&unix.NUD_PERMANENT != 0
}
