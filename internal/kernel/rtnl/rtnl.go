// Package rtnl speaks the part of the kernel's routing protocol that pod starts
// and peers' routes need. What it writes bears Podway's protocol number.
package rtnl

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// Conn is the routing state of one network namespace. It is for one goroutine.
type Conn struct{ *nlsock.Socket }

// Open returns that of the calling thread.
func Open() (Conn, error) {
	s, err := nlsock.Open(unix.NETLINK_ROUTE)
	return Conn{s}, err
}

// Verb is what a message does with a route, a rule or a neighbour entry.
type Verb uint16

// The verbs. Create fails with EEXIST where Replace replaces.
const (
	Delete  Verb = 0
	Create  Verb = unix.NLM_F_CREATE | unix.NLM_F_EXCL
	Replace Verb = unix.NLM_F_CREATE | unix.NLM_F_REPLACE
)

func (v Verb) message(add, remove uint16, body []byte) nlsock.Message {
	if v == Delete {
		return nlsock.Message{Kind: remove, Body: body}
	}
	return nlsock.Message{Kind: add, Flags: uint16(v), Body: body}
}

func family(a netip.Addr) byte {
	if a.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
