package kernelwatch

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// linkNames remembers the links' names by index, since most messages hold only the index.
type linkNames map[int32]string

// describe finds the link that a message is about. It reports false for a message that is of no use.
func (n linkNames) describe(kind uint16, body []byte) (Event, bool) {
	const indexAt = 4      // in the header of links, addresses, neighbours and qdiscs
	const netconfIndex = 1 // NETCONFA_IFINDEX
	event := Event{Kind: kind, Body: body}
	if len(body) < indexAt+4 {
		return event, false
	}
	switch kind {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE, unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return event, true
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		if len(body) < unix.SizeofIfInfomsg || body[0] == unix.AF_BRIDGE {
			return event, false
		}
		event.Index = int32(binary.NativeEndian.Uint32(body[indexAt:]))
		event.Name = nlsock.Attributes(body[unix.SizeofIfInfomsg:]).Get(unix.IFLA_IFNAME).Text()
		n[event.Index] = event.Name
		if kind == unix.RTM_DELLINK {
			delete(n, event.Index)
		}
		return event, true
	case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
		event.Index = int32(nlsock.Attributes(body[indexAt:]).Get(netconfIndex).Uint32())
	default:
		event.Index = int32(binary.NativeEndian.Uint32(body[indexAt:]))
	}
	event.Name = n.lookUp(event.Index)
	return event, true
}

// lookUp returns "" for a link that is gone.
func (n linkNames) lookUp(index int32) string {
	if name, known := n[index]; known || index <= 0 {
		return name
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	request, _ := unix.NewIfreq("")
	request.SetUint32(uint32(index))
	if err := unix.IoctlIfreq(fd, unix.SIOCGIFNAME, request); err != nil {
		return ""
	}
	n[index] = request.Name()
	return request.Name()
}

// Lowered reports whether the event deletes a link or sets it down. Its IPv4 routes then go with no event.
func (e Event) Lowered() bool {
	if e.Kind != unix.RTM_NEWLINK {
		return e.Kind == unix.RTM_DELLINK
	}
	flags, changed := binary.NativeEndian.Uint32(e.Body[8:]), binary.NativeEndian.Uint32(e.Body[12:])
	return flags&unix.IFF_UP == 0 && changed&^unix.IFF_RUNNING == unix.IFF_UP
}
