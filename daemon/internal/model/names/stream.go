package names

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/packet"
)

// mostStreams is for each pod. A stream holds less than one message, which has at most 64 KiB.
const mostStreams = 32

// stream is what a server sends on one TCP connection.
type stream struct {
	server, client netip.AddrPort
	// next is the sequence number that follows partial.
	next    uint32
	partial []byte
}

// streams are a pod's connections, the oldest first. Only one that was seen
// to start is read, since elsewhere a record's data could pass for a message.
type streams []*stream

// read returns the messages that a segment completes. A segment is early if it
// follows a gap: it cannot be read yet, so the pod must not get it.
func (list *streams) read(p packet.Packet) (messages [][]byte, early bool) {
	const shortestHeader, fin, syn, rst = 20, 1, 2, 4
	if len(p.Transport) < shortestHeader {
		return nil, false
	}
	sequence, flags := binary.BigEndian.Uint32(p.Transport[4:]), p.Transport[13]
	data := p.Transport[min(len(p.Transport), 4*int(p.Transport[12]>>4)):]
	same := func(s *stream) bool { return s.server == p.Src && s.client == p.Dst }
	if flags&syn != 0 {
		sequence++
		*list = append(slices.DeleteFunc(*list, same), &stream{server: p.Src, client: p.Dst, next: sequence})
		*list = slices.Delete(*list, 0, max(0, len(*list)-mostStreams))
	}
	i := slices.IndexFunc(*list, same)
	if i < 0 {
		return nil, false
	}
	s := (*list)[i]
	repeated := int(int32(s.next - sequence))
	if repeated < 0 {
		return nil, len(data) > 0
	}
	messages = s.take(data[min(repeated, len(data)):])
	if flags&(fin|rst) != 0 {
		*list = slices.Delete(*list, i, i+1)
	}
	return messages, false
}

// take adds the stream's next bytes, in which each message follows its length.
func (s *stream) take(data []byte) (messages [][]byte) {
	const lengthSize = 2
	s.next += uint32(len(data))
	s.partial = append(s.partial, data...)
	for len(s.partial) >= lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(s.partial))
		if len(s.partial) < end {
			break
		}
		messages = append(messages, s.partial[lengthSize:end])
		s.partial = s.partial[end:]
	}
	return messages
}
