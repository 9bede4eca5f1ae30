package route

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nlattr"
)

// MAC is an Ethernet address.
type MAC [6]byte

// Neighbour is a permanent entry on the tunnel. It gives the MAC of the next
// hop Addr or, with Forward, the endpoint Addr that frames for the MAC go to.
type Neighbour struct {
	Addr    netip.Addr
	Link    int32
	MAC     MAC
	Forward bool
}

func (n Neighbour) hashes() (key, whole hash) {
	whole = hashOf(n)
	if n.Forward {
		n.Addr = netip.Addr{}
	} else {
		n.MAC = MAC{}
	}
	return hashOf(n), whole
}

func (n Neighbour) String() string {
	if n.Forward {
		return "tunnel endpoint of " + net.HardwareAddr(n.MAC[:]).String()
	}
	return "neighbour entry of " + n.Addr.String()
}

func appendNdmsg(b nlattr.Run, family byte, link int32, state uint16, flags byte) nlattr.Run {
	b = binary.NativeEndian.AppendUint32(append(b, family, 0, 0, 0), uint32(link))
	return append(binary.NativeEndian.AppendUint16(b, state), flags, 0)
}

func (n Neighbour) encode(b nlattr.Run, add bool) (kind uint16, _ nlattr.Run) {
	if kind = unix.RTM_DELNEIGH; add {
		kind = unix.RTM_NEWNEIGH
	}
	if n.Forward {
		b = appendNdmsg(b, unix.AF_BRIDGE, n.Link, unix.NUD_PERMANENT, unix.NTF_SELF)
	} else {
		b = appendNdmsg(b, family(n.Addr), n.Link, unix.NUD_PERMANENT, 0)
	}
	return kind, b.AddAddr(unix.NDA_DST, n.Addr).Add(unix.NDA_LLADDR, n.MAC[:]...)
}

// parseNeighbour reads a struct ndmsg and its attributes.
func parseNeighbour(m []byte) (n Neighbour, permanent bool) {
	if len(m) < unix.SizeofNdMsg {
		return Neighbour{}, false
	}
	attrs := nlattr.Run(m[unix.SizeofNdMsg:])
	n = Neighbour{Addr: attrs.Get(unix.NDA_DST).Addr(), Link: int32(binary.NativeEndian.Uint32(m[4:])), Forward: m[0] == unix.AF_BRIDGE}
	copy(n.MAC[:], attrs.Get(unix.NDA_LLADDR))
	return n, binary.NativeEndian.Uint16(m[8:])&unix.NUD_PERMANENT != 0
}
