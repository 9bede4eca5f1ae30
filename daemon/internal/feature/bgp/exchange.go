package bgp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
)

// exchangeID is the identifier of the echo messages that carry a healthMessage.
const exchangeID = 0x7068

// healthMessage is a question in an echo request, or the answer in an echo reply. The other node's kernel sends the
// question back too, and that copy has no Health.
type healthMessage struct {
	// Node is the one that is asked.
	Node string `json:"node"`
	// Token tells an answer from what a host that never saw the question could send.
	Token  string           `json:"token"`
	Health *election.Health `json:"health,omitempty"`
}

// healthExchange lets daemons ask each other for their health with no API server. It uses ICMP, as path probes do,
// which crosses routers and needs no open port. It is safe for concurrent use.
type healthExchange struct {
	self, token string
	health      func() election.Health
	wake        func()
	// sockets are by whether they are IPv6.
	sockets map[bool]icmpSocket

	mu      sync.Mutex
	answers map[string]election.Health
}

type icmpSocket struct {
	net.PacketConn
	request, reply icmp.Type
}

// openHealthExchange answers questions until ctx ends, and calls wake after each answer that it gets.
func openHealthExchange(
	ctx context.Context, self string, health func() election.Health, wake func(),
) (*healthExchange, error) {
	x := &healthExchange{
		self: self, token: rand.Text(), health: health, wake: wake, sockets: map[bool]icmpSocket{},
		answers: map[string]election.Health{},
	}
	for network, socket := range map[string]icmpSocket{
		"ip4:1":  {request: ipv4.ICMPTypeEcho, reply: ipv4.ICMPTypeEchoReply},
		"ip6:58": {request: ipv6.ICMPTypeEchoRequest, reply: ipv6.ICMPTypeEchoReply},
	} {
		var err error
		socket.PacketConn, err = net.ListenPacket(network, "")
		if errors.Is(err, unix.EAFNOSUPPORT) { // a kernel without IPv6
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("opening an ICMP socket, which needs CAP_NET_RAW: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		x.sockets[socket.request == ipv6.ICMPTypeEchoRequest] = socket
		go x.receive(socket)
	}
	return x, nil
}

func (x *healthExchange) ask(members []balancer.Member) {
	for _, m := range members {
		if socket, open := x.sockets[m.Addr.Is6()]; open && m.Addr.IsValid() {
			socket.send(socket.request, healthMessage{Node: m.Name, Token: x.token}, &net.IPAddr{IP: m.Addr.AsSlice()})
		}
	}
}

// takeAnswers returns the answers since the last call, by node.
func (x *healthExchange) takeAnswers() map[string]election.Health {
	x.mu.Lock()
	defer x.mu.Unlock()
	answers := x.answers
	x.answers = map[string]election.Health{}
	return answers
}

func (x *healthExchange) receive(socket icmpSocket) {
	buf := make([]byte, 512)
	for {
		n, from, err := socket.ReadFrom(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		message, err := icmp.ParseMessage(socket.request.Protocol(), buf[:max(n, 0)])
		if err != nil {
			continue
		}
		var m healthMessage
		echo, isEcho := message.Body.(*icmp.Echo)
		if !isEcho || echo.ID != exchangeID || json.Unmarshal(echo.Data, &m) != nil {
			continue
		}
		switch {
		case message.Type == socket.request && m.Node == x.self:
			m.Health = new(x.health())
			socket.send(socket.reply, m, from)
		case message.Type == socket.reply && m.Token == x.token && m.Health != nil:
			x.mu.Lock()
			x.answers[m.Node] = *m.Health
			x.mu.Unlock()
			x.wake()
		}
	}
}

// send drops a message that cannot be sent, as the network may.
func (s icmpSocket) send(kind icmp.Type, m healthMessage, to net.Addr) {
	data, _ := json.Marshal(m)
	packet, _ := (&icmp.Message{Type: kind, Body: &icmp.Echo{ID: exchangeID, Data: data}}).Marshal(nil)
	_ = s.SetWriteDeadline(time.Now().Add(pollEvery))
	_, _ = s.WriteTo(packet, to)
}
