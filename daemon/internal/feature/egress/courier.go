package egress

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/internal/owned"
)

// message is what one node tells another, as JSON. It has one of the fields after Node.
type message struct {
	Node string `json:"node"`
	// Holds are all of the sender's addresses. An empty list is not nil.
	Holds []netip.Addr `json:"holds,omitzero"`
	// Ask wants an Answer: the holders that the receiver knows at first hand.
	Ask    bool    `json:"ask,omitempty"`
	Answer holders `json:"answer,omitempty"`
	// Beat belongs to the routedElection.
	Beat *election.Beat `json:"beat,omitempty"`
}

// courier carries messages in the tunnel. So they need no port of their own, only nodes can send them, and WireGuard
// encrypts them. It writes the tunnel's header itself, since the kernel has entries for only a few nodes.
type courier struct {
	view *model.View
	// link and source are what the sockets were opened for. The sockets are nil while there is no tunnel.
	link   int
	source netip.Addr
	in     *packet.Conn
	out    *net.UDPConn
}

func (c *courier) isOpen() bool { return c.out != nil }

// follow keeps the sockets on the tunnel. It has heard called, from a goroutine of its own, with each message.
func (c *courier) follow(view *model.View, path *pathState, heard func(message)) error {
	c.view = view
	link, source := 0, netip.Addr{}
	if path != nil && view.Topology != nil {
		link, source = path.tunnel, view.Tunnel.Source
	}
	if c.isOpen() && (link != c.link || source != c.source) {
		_ = c.out.Close()
		go c.in.Close() // that waits for the kernel's grace period
		c.in, c.out = nil, nil
	}
	if c.isOpen() || link == 0 {
		return nil
	}
	out, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(source, 0)))
	if err != nil {
		return fmt.Errorf("opening a socket on %s: %w", source, errors.Unwrap(err))
	}
	in, err := packet.Listen(&net.Interface{Index: link}, packet.Datagram, owned.EgressBeats, nil)
	if err != nil {
		_ = out.Close()
		return fmt.Errorf("opening a packet socket on %s, which needs CAP_NET_RAW: %w", owned.EgressTunnel, err)
	}
	c.link, c.source, c.in, c.out = link, source, in, out
	go receive(in, heard)
	return nil
}

func receive(in *packet.Conn, heard func(message)) {
	buffer := make([]byte, 1<<16)
	for {
		n, _, err := in.ReadFrom(buffer)
		if errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EBADF) {
			return
		}
		var m message
		if err != nil {
			time.Sleep(election.Tick) // the link is down
		} else if json.Unmarshal(buffer[:n], &m) == nil {
			heard(m)
		}
	}
}

// send drops a message that cannot be sent, as the network may: all are repeated.
func (c *courier) send(m message, to ...string) {
	if !c.isOpen() || len(to) == 0 {
		return
	}
	const hasVNI = 0x08
	self := c.view.Member(c.view.Self)
	m.Node = self.Name
	payload, _ := json.Marshal(m)
	header := binary.BigEndian.AppendUint32([]byte{hasVNI, 0, 0, 0}, owned.EgressVNI<<8)
	kind := binary.BigEndian.AppendUint16(nil, owned.EgressBeats)
	for _, name := range to {
		peer := c.view.Member(name)
		if peer == nil || !peer.Endpoint.IsValid() {
			continue
		}
		// Messages to dead nodes wait for neighbour discovery, and can fill the socket's buffer.
		_ = c.out.SetWriteDeadline(time.Now().Add(time.Millisecond * 5))
		datagram := slices.Concat(header, peer.MAC[:], self.MAC[:], kind, payload)
		_, _ = c.out.WriteToUDPAddrPort(datagram, netip.AddrPortFrom(peer.Endpoint, c.view.Tunnel.Port))
	}
}
