package nlsock

import (
	"context"
	"errors"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// rest follows each run of events. An ADD makes a dozen within a few milliseconds,
// and pays for waking the listener each time that it is waiting.
const rest = 3 * time.Millisecond

// Subscription is a selection of the routing protocol's events.
type Subscription struct {
	// Groups are RTNLGRP values.
	Groups []int
	// Filter, if set, lets the kernel drop events.
	Filter []bpf.Instruction
	// Each must not keep the body. Lost is called when the kernel had no room for an event.
	Each func(kind uint16, body []byte)
	Lost func()
}

// Start subscribes and returns. Until ctx ends, one goroutine then makes the calls.
func (sub Subscription) Start(ctx context.Context) error {
	s, err := Open(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	Enlarge(s.fd, 8<<20)
	err = s.setFilter(sub.Filter)
	for _, group := range sub.Groups {
		err = errors.Join(err, unix.SetsockoptInt(s.fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group))
	}
	if err != nil {
		s.Close()
		return err
	}
	go func() {
		defer s.Close()
		for flags := 0; ; {
			events, err := s.receive(flags)
			flags = unix.MSG_DONTWAIT
			switch {
			case ctx.Err() != nil:
				return
			case errors.Is(err, unix.ENOBUFS):
				sub.Lost()
			case err != nil:
				flags = 0
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(rest))), nil) // a timer would wake another thread
			}
			for _, e := range events {
				sub.Each(e.Header.Type, e.Data)
			}
		}
	}()
	return nil
}

func (s *Socket) setFilter(instructions []bpf.Instruction) error {
	raw, err := bpf.Assemble(instructions)
	if len(raw) == 0 {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{
		Len: uint16(len(filter)), Filter: &filter[0],
	})
}

// Enlarge raises a socket's buffers, past the system's limit where that is allowed.
func Enlarge(fd, size int) {
	for force, plain := range map[int]int{unix.SO_SNDBUFFORCE: unix.SO_SNDBUF, unix.SO_RCVBUFFORCE: unix.SO_RCVBUF} {
		err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, force, size)
		if err != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, plain, size)
		}
	}
}
