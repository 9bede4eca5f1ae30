package route

import (
	"net"
	"net/netip"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
)

// MAC is an Ethernet address.
type MAC = rtnl.MAC

// Neighbour is a permanent entry on the tunnel.
type Neighbour rtnl.Neighbour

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

func (n Neighbour) message(verb rtnl.Verb, b nlsock.Attributes) nlsock.Message {
	return rtnl.Neighbour(n).Message(verb, b)
}
