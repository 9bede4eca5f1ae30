//go:build bench

package bench

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
)

var families = []string{"IPv4", "IPv6"}

// A step does some work, from the client's namespace, and says how much.
type step func() (work float64, err error)

// workload is a kind of traffic.
type workload struct {
	name, unit string
	// start opens sockets that last until the test ends.
	start func(t lab.T, p *path, family int) step
	// warmUp is how long conntrack takes to call such a flow assured.
	warmUp time.Duration
	// opens says that each step leaves a connection in conntrack.
	opens bool
}

func (w workload) of(family int) measure {
	return measure{name: w.name + ", " + families[family], unit: w.unit, baseline: bareHosts}
}

var (
	roundTrips = workload{name: "TCP round trips", unit: "thousands per CPU-second", start: startRoundTrips}
	crowdTrips = workload{name: "400 flows, TCP round trips", unit: "thousands per CPU-second", start: startCrowdTrips}
	stream     = workload{name: "TCP stream", unit: "Gbit per CPU-second", start: startStream}
	datagrams  = workload{
		name: "UDP round trips", unit: "thousands per CPU-second", start: startDatagrams,
		warmUp: 2100 * time.Millisecond,
	}
	connections = workload{
		name: "TCP connections", unit: "thousands per CPU-second", start: startConnections, opens: true,
	}
)

func listen(t lab.T, p *path, family int) socket {
	listener, err := bound(p.server, netip.AddrPortFrom(p.serverAddrs[family], p.port), unix.SOCK_STREAM)
	lab.Must(t, "binding", err)
	t.Cleanup(listener.close)
	lab.Must(t, "listening", unix.Listen(int(listener), 16))
	return listener
}

func open(t lab.T, p *path, family int, listener socket) (client, server socket) {
	lab.Must(t, "connecting over "+string(p.subject), p.client.Do(func() (err error) {
		client, server, err = connect(listener, p.target(family))
		return err
	}))
	for _, s := range []socket{client, server} {
		t.Cleanup(s.close)
		lab.Must(t, "setting up a connection", errors.Join(
			unix.SetsockoptInt(int(s), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
			unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10})))
	}
	return client, server
}

func startRoundTrips(t lab.T, p *path, family int) step {
	client, server := open(t, p, family, listen(t, p, family))
	b := make([]byte, 1)
	return func() (float64, error) { return 1e-3, roundTrip(client, server, b) }
}

// startCrowdTrips takes turns among so many connections that the fast path has
// forgotten each flow before its next packet.
func startCrowdTrips(t lab.T, p *path, family int) step {
	var clients, servers [400]socket
	listener := listen(t, p, family)
	for i := range clients {
		clients[i], servers[i] = open(t, p, family, listener)
	}
	b, turn := make([]byte, 1), 0
	return func() (float64, error) {
		turn = (turn + 1) % len(clients)
		return 1e-3, roundTrip(clients[turn], servers[turn], b)
	}
}

// streamBuffer is shared, so that no subject finds the caches colder than another.
var streamBuffer = make([]byte, 128<<10)

func startStream(t lab.T, p *path, family int) step {
	client, server := open(t, p, family, listen(t, p, family))
	return func() (float64, error) {
		n, err := pass(client, server, streamBuffer)
		return float64(n) * 8e-9, err
	}
}

// startConnections opens, uses and closes a connection in each step. The server closes first.
func startConnections(t lab.T, p *path, family int) step {
	listener, b := listen(t, p, family), make([]byte, 1)
	return func() (float64, error) {
		client, server, err := connect(listener, p.target(family))
		if err != nil {
			return 0, err
		}
		defer client.close()
		defer server.close()
		return 1e-3, roundTrip(client, server, b)
	}
}

func startDatagrams(t lab.T, p *path, family int) step {
	server, err := bound(p.server, netip.AddrPortFrom(p.serverAddrs[family], p.port), unix.SOCK_DGRAM)
	lab.Must(t, "binding", err)
	t.Cleanup(server.close)
	client, err := bound(p.client, netip.AddrPortFrom(netip.PrefixFrom(p.serverAddrs[family], 0).Masked().Addr(), 0),
		unix.SOCK_DGRAM)
	lab.Must(t, "binding", err)
	t.Cleanup(client.close)

	b := make([]byte, 64)
	lab.Must(t, "connecting", unix.Connect(int(client), sockaddr(p.target(family))))
	_, err = client.call(unix.SYS_SENDTO, b, 0)
	lab.Must(t, "sending", err)
	var from unix.Sockaddr
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, from, err = unix.Recvfrom(int(server), b, 0)
	}
	lab.Must(t, "receiving over "+string(p.subject), err)
	lab.Must(t, "connecting", unix.Connect(int(server), from))
	return func() (float64, error) { return 1e-3, roundTrip(client, server, b) }
}
