package attachment

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// FromLinkEvent reads the attachment that a link's alias describes, from the body of an RTM_NEWLINK or
// RTM_DELLINK. Unlike the store, such an event still tells of a pod that has gone. The record is as Running gives it.
func FromLinkEvent(body []byte) (index int, r Record, ok bool) {
	if len(body) < unix.SizeofIfInfomsg {
		return 0, r, false
	}
	r, ok = parseAlias(nlsock.Attributes(body[unix.SizeofIfInfomsg:]).Get(unix.IFLA_IFALIAS).Text())
	return int(binary.NativeEndian.Uint32(body[4:])), r, ok
}
