package flows

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/podway/podway/daemon/internal/model/names"
	"github.com/podway/podway/daemon/internal/model/packet"
)

// namesPerPod is how many addresses a pod has names for at least. It has at most twice as many.
const namesPerPod = 256

// lookups holds the names that one pod has looked up, by address. A name outlives its TTL, as connections do.
type lookups struct {
	// When recent is full it becomes older. So an address that the pod keeps using keeps its name.
	recent, older map[netip.Addr]lookup
}

type lookup struct {
	name string
	// earlier is the name that the address had before this time.
	since   time.Time
	earlier string
}

func (l *lookups) find(addr netip.Addr) lookup {
	if found, ok := l.recent[addr]; ok {
		return found
	}
	found, ok := l.older[addr]
	if ok {
		l.keep(addr, found)
	}
	return found
}

func (l *lookups) keep(addr netip.Addr, found lookup) {
	if l.recent == nil || len(l.recent) >= namesPerPod {
		l.recent, l.older = map[netip.Addr]lookup{}, l.recent
	}
	l.recent[addr] = found
}

func (l *lookups) add(addr netip.Addr, name string, at time.Time) {
	if known := l.find(addr); known.name != name {
		l.keep(addr, lookup{name: name, since: at, earlier: known.name})
	}
}

// nameAt returns the name by which the pod last found an address before a time.
func (l *lookups) nameAt(addr netip.Addr, at time.Time) string {
	found := l.find(addr)
	if at.Before(found.since) && found.earlier != "" {
		return found.earlier
	}
	return found.name
}

// readLookups passes on the DNS answers that the kernel has copied so far. It does not wait for more.
func readLookups(ring *ringbuf.Reader, clock clock, each func(link int, at time.Time, answer names.Answer)) {
	const headerSize, most = 16, 4096 // struct lookup in bpf/flows.c, and as many as fill the ring
	ring.SetDeadline(time.Unix(1, 0))
	var record ringbuf.Record
	for n := 0; n < most && ring.AvailableBytes() > 0; n++ {
		if err := ring.ReadInto(&record); err != nil {
			continue // the deadline, which the reader reports once each time that it runs dry
		}
		header, order := record.RawSample[:headerSize], binary.NativeEndian
		segment := record.RawSample[headerSize:][:order.Uint16(header[12:])]
		for _, message := range dnsMessages(uint8(order.Uint16(header[14:])), segment) {
			if answer := names.ParseAnswer(message); len(answer.Addrs) > 0 {
				each(int(order.Uint32(header[8:])), clock.at(int64(order.Uint64(header))), answer)
			}
		}
	}
}

// dnsMessages returns what may be messages in a UDP datagram or a TCP segment. In TCP each follows its length,
// and a segment may hold several. A server may also have sent the length in a segment of its own.
func dnsMessages(protocol uint8, segment []byte) (messages [][]byte) {
	const udpHeader, tcpHeader, tcpOffsetAt, lengthSize = 8, 20, 12, 2
	if protocol != packet.TCP || len(segment) < tcpHeader {
		return [][]byte{segment[min(udpHeader, len(segment)):]}
	}
	payload := segment[min(int(segment[tcpOffsetAt]>>4)*4, len(segment)):]
	rest := payload
	for len(rest) > lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(rest))
		if end > len(rest) || end == lengthSize {
			break
		}
		messages, rest = append(messages, rest[lengthSize:end]), rest[end:]
	}
	if len(rest) > 0 {
		messages = append(messages, payload)
	}
	return messages
}
