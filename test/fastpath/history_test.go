package fastpath

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The two clusters, and the two ends of a connection.
const (
	reference, fast      = 0, 1
	clientEnd, serverEnd = 0, 1
)

var endNames = [...]string{"the client", "the server"}

// history is a client port and a server port, and what happens between them. It sends each packet in both clusters.
type history struct {
	*twins
	random                 *rand.Rand
	family                 int
	clientPort, serverPort uint16
	// pause lets the other histories run, and time pass. A pause of 0 is a timer tick.
	pause func(time.Duration)
	steps []string
	// stopped says that the clusters can no longer be compared.
	stopped bool
	// pickedUp says that conntrack may hold an entry which it made half way through a connection,
	// after the first had expired. It checks no window then, and has missed any earlier FIN.
	pickedUp bool
	// lingering holds the addresses at which conntrack alone may take a SYN for a part of the last connection.
	lingering map[netip.AddrPort]bool

	// endpoint is where the Services send new connections now.
	endpoint int
	// service is the one that the client dials next. It dials the pod itself if there is no such Service.
	service int
	conn    connection
}

// connection is the two ends' own view.
type connection struct {
	open     bool
	dialled  netip.AddrPort
	endpoint int
	// clientAs is the client's address as the server sees it, in each cluster.
	clientAs [2]netip.AddrPort
	// next is the sequence number that each end sends next, and received how far the other end has got.
	next, received [2]uint32
	closed         [2]bool
}

func (h *history) note(format string, args ...any) {
	h.steps = append(h.steps, fmt.Sprintf(format, args...))
}

func (h *history) fail(format string, args ...any) {
	if !h.stopped {
		h.t.Errorf("port %d of seed %d: %s, after:\n\t%s", h.serverPort, *seed, fmt.Sprintf(format, args...),
			strings.Join(h.steps, "\n\t"))
	}
	h.stopped = true
}

// outlive ends a history in which conntrack alone has lost a connection, and the fast path has not.
func (h *history) outlive() {
	h.outlived++
	h.stopped = true
}

// abandon ends a connection otherwise than by two FINs.
func (h *history) abandon() {
	h.conn.open = false
	h.lingering[h.conn.dialled] = true
}

func (h *history) clientAddr() netip.AddrPort {
	return netip.AddrPortFrom(h.clusters[reference].client.Addrs[h.family], h.clientPort)
}

func (h *history) serverAddr(endpoint int) netip.AddrPort {
	return netip.AddrPortFrom(h.clusters[reference].endpoints[endpoint].pod.Addrs[h.family], h.serverPort)
}

// inject sends a segment from one end in both clusters, and returns its serial number.
func (h *history) inject(from int, s segment) uint16 {
	h.serial++
	s.serial, s.ttl = h.serial, uint8(baseTTL+h.endpoint)
	for i, c := range h.clusters {
		if from == clientEnd {
			s.from, s.to = h.clientAddr(), h.conn.dialled
			c.clientTap.send(s)
		} else {
			s.from, s.to = h.serverAddr(h.conn.endpoint), h.conn.clientAs[i]
			c.endpoints[h.conn.endpoint].send(s)
		}
	}
	return s.serial
}

// arrival is a segment at an endpoint, or at the client if endpoint is -1.
type arrival struct {
	segment
	endpoint int
}

// await returns what has become of a segment in each cluster. The kernel nearly always delivers while it
// sends, so await waits only while the segment has arrived in the reference cluster alone.
func (h *history) await(from int, serial uint16) (arrivals [2]arrival) {
	for deadline := time.Now().Add(lossTime); ; time.Sleep(time.Millisecond) {
		for i, c := range h.clusters {
			taps, first := c.endpoints, 0
			if from == serverEnd {
				taps, first = []*tap{c.clientTap}, -1
			}
			for j, tap := range taps {
				if s, ok := tap.receive(serial); ok {
					arrivals[i] = arrival{s, first + j}
				}
			}
		}
		if !arrivals[reference].from.IsValid() || arrivals[fast].from.IsValid() || time.Now().After(deadline) {
			return arrivals
		}
	}
}

// send sends a segment of the connection, and checks that the other end sees the same in both clusters.
func (h *history) send(from int, s segment) {
	if h.stopped || !h.conn.open {
		return
	}
	var reached [2]bool
	arrivals := h.await(from, h.inject(from, s))
	for i, a := range arrivals {
		if from == clientEnd {
			reached[i] = a.endpoint == h.conn.endpoint && a.from == h.conn.clientAs[i]
		} else {
			reached[i] = a.from == h.conn.dialled && a.to == h.clientAddr()
		}
	}
	h.compared++
	switch {
	case reached[reference] && !reached[fast]:
		h.fail("a packet of %s arrives as %v with the fast path on, and as %v with it off", endNames[from],
			arrivals[fast], arrivals[reference])
	case reached[fast] && !reached[reference]:
		h.outlive()
	case !reached[reference]:
		h.note("the connection is lost in both clusters")
		h.abandon()
	}
}

// dial sends a new connection's first packet, to a Service or straight to a pod.
func (h *history) dial(first segment) {
	h.conn = connection{dialled: h.serverAddr(h.endpoint)}
	if h.service < len(serviceAddrs) {
		h.conn.dialled = netip.AddrPortFrom(serviceAddrs[h.service][h.family], h.serverPort)
	}
	lingers := h.lingering[h.conn.dialled]
	delete(h.lingering, h.conn.dialled)
	h.note("the client dials %s, which leads to endpoint %d", h.conn.dialled, h.endpoint)
	arrivals := h.await(clientEnd, h.inject(clientEnd, first))
	off, on := arrivals[reference], arrivals[fast]
	keptPort := func(a arrival) bool { return a.from.Port() == h.clientPort }
	switch {
	case !off.from.IsValid() && !on.from.IsValid():
		h.note("it is lost in both clusters")
	case !off.from.IsValid(), on.from.IsValid() && off.endpoint != h.endpoint && on.endpoint == h.endpoint:
		h.outlive()
	case !on.from.IsValid() || on.endpoint != off.endpoint:
		h.fail("the first packet arrives as %+v with the fast path on, and as %+v with it off", on, off)
	case keptPort(on) && !keptPort(off) && !lingers && !h.pickedUp:
		h.fail("with the fast path on, the server sees a port again that it may hold in TIME_WAIT")
	case keptPort(on) != keptPort(off):
		h.outlive()
	default:
		h.conn.open, h.conn.endpoint, h.conn.clientAs = true, on.endpoint, [2]netip.AddrPort{off.from, on.from}
	}
}

// idle lets a time pass that lies between two of conntrack's timeouts.
func (h *history) idle(choices ...int) time.Duration {
	d := time.Duration(choices[h.random.IntN(len(choices))]) * time.Second
	h.note("%v pass", d)
	h.pause(d)
	return d
}

func (h *history) changeEndpoint() {
	h.endpoint = h.random.IntN(len(h.clusters[reference].endpoints))
	h.note("the Services now lead to endpoint %d", h.endpoint)
}

func (h *history) changeService() { h.service = h.random.IntN(len(serviceAddrs) + 1) }

// runUDP starts with an exchange, so that the first pause makes the flow assured.
func (h *history) runUDP() {
	h.changeService()
	h.dial(segment{})
	h.send(serverEnd, segment{})
	h.pause(0)
	for expired := false; !expired && h.conn.open && !h.stopped; {
		for range 1 + h.random.IntN(4) {
			h.send(h.random.IntN(2), segment{})
		}
		h.changeEndpoint()
		expired = h.idle(13, 45, 90, 90, 200) > 2*time.Minute
	}
	h.send(h.random.IntN(2), segment{})
}

func (h *history) runTCP() {
	events := []func(end int){
		h.exchange, h.exchange, h.download, h.loseData, h.strayReset, h.strayReset, h.strayData,
		h.closeOneHalf, h.closeOneHalf, h.closeBoth, h.abort, h.vanish,
	}
	for range 14 {
		switch {
		case h.stopped:
			return
		case !h.conn.open:
			h.changeService()
			h.connect()
		default:
			events[h.random.IntN(len(events))](h.random.IntN(2))
		}
		if h.random.IntN(3) == 0 {
			h.changeEndpoint()
		}
		if h.random.IntN(2) == 0 {
			h.idle(1, 1, 13, 13, 13, 45, 90, 200, 400, 4000, 100000)
		}
	}
}

// connect makes a handshake, on the same ports as any connection before.
func (h *history) connect() {
	first := h.random.Uint32()
	h.dial(segment{flags: syn, seq: first})
	c := &h.conn
	c.next = [2]uint32{first + 1, h.random.Uint32()}
	c.received = c.next
	h.send(serverEnd, segment{flags: syn | ack, seq: c.next[serverEnd] - 1, ack: c.next[clientEnd]})
	h.acknowledge(clientEnd)
}

// nextSegment returns an end's next segment, which counts as sent.
func (h *history) nextSegment(end int, flags uint8, size int) segment {
	c := &h.conn
	s := segment{flags: flags, seq: c.next[end], ack: c.received[1-end], size: size}
	c.next[end] += uint32(size) + uint32(flags&fin)
	return s
}

// acknowledge has an end acknowledge all that the other has sent.
func (h *history) acknowledge(end int) {
	h.conn.received[1-end] = h.conn.next[1-end]
	h.send(end, h.nextSegment(end, ack, 0))
}

// speaker returns an end that may still send data, and prefers the given one.
func (h *history) speaker(end int) int {
	if h.conn.closed[end] {
		return 1 - end
	}
	return end
}

func (h *history) exchange(end int) {
	end = h.speaker(end)
	h.note("%s sends data", endNames[end])
	h.send(end, h.nextSegment(end, ack, 1+h.random.IntN(1000)))
	h.acknowledge(1 - end)
}

func (h *history) download(end int) {
	end = h.speaker(end)
	h.note("%s sends more than a window", endNames[end])
	for range 6 {
		for range 12 {
			h.send(end, h.nextSegment(end, ack, 1200))
		}
		h.acknowledge(1 - end)
	}
}

// loseData loses the first of two segments, before the node or after it.
func (h *history) loseData(end int) {
	end = h.speaker(end)
	h.note("%s loses a segment, and sends it again", endNames[end])
	lost := h.nextSegment(end, ack, 500)
	if h.random.IntN(2) == 0 {
		h.send(end, lost)
	}
	h.send(end, h.nextSegment(end, ack, 500))
	h.send(1-end, h.nextSegment(1-end, ack, 0))
	h.pause(0)
	h.send(end, lost)
	h.acknowledge(1 - end)
}

// outOfWindow returns a distance from the right sequence number.
func (h *history) outOfWindow() uint32 {
	distances := []int32{-1 << 30, -100000, 3 * window, 1 << 24, 1 << 30}
	return uint32(distances[h.random.IntN(len(distances))])
}

// strayReset sends an RST that its receiver does not obey. One in the window is answered by an ACK.
func (h *history) strayReset(end int) {
	if h.pickedUp || slices.Contains(h.conn.closed[:], true) {
		return // conntrack believes any RST once it has seen a FIN
	}
	inWindow := h.random.IntN(3) == 0
	s := segment{flags: rst, seq: h.conn.next[end] + h.outOfWindow()}
	if inWindow {
		s.seq = h.conn.next[end] + 1 + h.random.Uint32N(window/2)
	}
	h.note("an RST of %s is off by %d", endNames[end], int32(s.seq-h.conn.next[end]))
	h.inject(end, s)
	if inWindow {
		h.acknowledge(1 - end)
	}
}

func (h *history) strayData(end int) {
	if h.pickedUp {
		return
	}
	s := segment{flags: ack | fin*uint8(h.random.IntN(2)), size: 10, ack: h.conn.received[1-end]}
	s.seq = h.conn.next[end] + h.outOfWindow()
	h.note("a segment of %s with the flags %#x is off by %d", endNames[end], s.flags, int32(s.seq-h.conn.next[end]))
	h.inject(end, s)
	h.acknowledge(1 - end)
}

func (h *history) closeOneHalf(end int) {
	end = h.speaker(end)
	h.note("%s closes", endNames[end])
	s := h.nextSegment(end, fin|ack, 0)
	h.send(end, s)
	if h.random.IntN(4) == 0 {
		h.note("and sends its FIN again")
		h.pause(0)
		h.send(end, s)
	}
	h.acknowledge(1 - end)
	h.conn.closed[end] = true
	if !slices.Contains(h.conn.closed[:], false) {
		h.conn.open = false
	}
}

func (h *history) closeBoth(end int) {
	for h.conn.open && !h.stopped {
		h.closeOneHalf(end)
	}
}

// abort resets the connection, perhaps while the other end's data is on its way.
func (h *history) abort(end int) {
	h.note("%s resets", endNames[end])
	h.send(end, h.nextSegment(end, rst|ack, 0))
	if h.conn.open && !h.conn.closed[1-end] && h.random.IntN(2) == 0 {
		h.note("and late data follows")
		h.pause(0)
		h.send(1-end, h.nextSegment(1-end, ack, 1000))
	}
	h.abandon()
}

// vanish silences one end. The other repeats its data, its FIN or a keep-alive, and gives up.
func (h *history) vanish(end int) {
	survivor := h.speaker(1 - end)
	s := h.nextSegment(survivor, ack, 0)
	switch h.random.IntN(3) {
	case 0:
		s.size = 100
	case 1:
		s.flags |= fin
	default:
		s.seq--
	}
	h.note("%s vanishes, and the other end repeats %d bytes with the flags %#x", endNames[1-survivor], s.size, s.flags)
	for range 7 {
		h.send(survivor, s)
		h.pause(0)
	}
	h.abandon()
}
