// Package nlsock is a plain, blocking netlink socket, for the paths where the
// library costs too much: it makes a round trip and several allocations for each
// of a large cluster's 20,000 objects, and it starts Go's poller and timers in a
// plugin that lives for milliseconds.
package nlsock

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// batchSize keeps the errors of a batch, should all fail, within the default receive buffer.
const batchSize = 100

// Socket is for one goroutine.
type Socket struct {
	fd  int
	seq uint32
	buf []byte
}

// Message is a request. Its flags need not say so.
type Message struct {
	Kind, Flags uint16
	Body        Attributes
}

// Open returns a socket in the calling thread's network namespace.
func Open(protocol int) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, fmt.Errorf("opening a netlink socket: %w", err)
	}
	err = errors.Join(
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 30}),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_EXT_ACK, 1),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1), // lets the kernel filter dumps
	)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("setting up a netlink socket (Linux 4.20 or later is needed): %w", err)
	}
	return &Socket{fd: fd, buf: make([]byte, 64<<10)}, nil
}

// Close closes the socket.
func (s *Socket) Close() { _ = unix.Close(s.fd) }

// Port is what the kernel's events name as the sender of this socket's changes.
func (s *Socket) Port() (uint32, error) {
	name, err := unix.Getsockname(s.fd)
	if addr, ok := name.(*unix.SockaddrNetlink); ok {
		return addr.Pid, nil
	}
	return 0, err
}

func (s *Socket) frame(b []byte, m Message) []byte {
	s.seq++
	order := binary.NativeEndian
	b = order.AppendUint32(b, uint32(unix.SizeofNlMsghdr+len(m.Body)))
	b = order.AppendUint16(order.AppendUint16(b, m.Kind), unix.NLM_F_REQUEST|m.Flags)
	return append(order.AppendUint32(order.AppendUint32(b, s.seq), 0), m.Body...)
}

func (s *Socket) send(b []byte) error {
	return unix.Sendto(s.fd, b, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

func (s *Socket) receive(flags int) ([]syscall.NetlinkMessage, error) {
	for {
		n, _, err := unix.Recvfrom(s.fd, s.buf, flags)
		if err == nil {
			return syscall.ParseNetlinkMessage(s.buf[:n])
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

// failure reads the error of an NLMSG_ERROR or NLMSG_DONE, with the kernel's explanation.
func failure(m syscall.NetlinkMessage) error {
	code := -int32(Attributes(m.Data).Uint32())
	if code == 0 {
		return nil
	}
	if len(m.Data) > unix.SizeofNlMsgerr {
		if text := Attributes(m.Data[unix.SizeofNlMsgerr:]).Get(unix.NLMSGERR_ATTR_MSG).Text(); text != "" {
			return fmt.Errorf("%w (%s)", unix.Errno(code), text)
		}
	}
	return unix.Errno(code)
}

// Do makes one change.
func (s *Socket) Do(m Message) error { return s.Ask(m, func([]byte) {}) }

// Ask passes each answer to each, which must not keep it. The answers of a dump
// may be incomplete if the error is netlink.ErrDumpInterrupted: see Retry.
func (s *Socket) Ask(m Message, each func([]byte)) error {
	m.Flags |= unix.NLM_F_ACK // which a dump that starts ignores
	if err := s.send(s.frame(make([]byte, 0, unix.SizeofNlMsghdr+len(m.Body)), m)); err != nil {
		return err
	}
	var interrupted error
	for {
		answers, err := s.receive(0)
		if err != nil {
			return err
		}
		for _, a := range answers {
			if a.Header.Seq != s.seq {
				continue
			}
			if a.Header.Flags&unix.NLM_F_DUMP_INTR != 0 {
				interrupted = netlink.ErrDumpInterrupted
			}
			if a.Header.Type == unix.NLMSG_DONE || a.Header.Type == unix.NLMSG_ERROR {
				return cmp.Or(failure(a), interrupted)
			}
			each(a.Data)
		}
	}
}

// List returns a whole dump, less the answers for which parse returns false.
func List[T any](s *Socket, kind uint16, request Attributes, parse func([]byte) (T, bool)) ([]T, error) {
	return Retry(func() (list []T, err error) {
		err = s.Ask(Message{kind, unix.NLM_F_DUMP, request}, func(m []byte) {
			if item, ok := parse(m); ok {
				list = append(list, item)
			}
		})
		return list, err
	})
}

// Write makes a change for each object, and yields those that the kernel refused.
// It asks for no acknowledgement: the kernel has done the work when send returns.
// Encode may append to the room that it is given.
func Write[T any](s *Socket, objects []T, encode func(o T, room Attributes) Message) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var b []byte
		var m Message
		for len(objects) > 0 {
			batch, first := objects[:min(batchSize, len(objects))], s.seq+1
			objects, b = objects[len(batch):], b[:0]
			for _, o := range batch {
				m = encode(o, m.Body[:0])
				b = s.frame(b, m)
			}
			err := s.send(b)
			for !errors.Is(err, unix.EAGAIN) {
				if err != nil {
					yield(batch[0], err)
					return
				}
				var answers []syscall.NetlinkMessage
				answers, err = s.receive(unix.MSG_DONTWAIT)
				for _, a := range answers {
					i := a.Header.Seq - first
					refused := a.Header.Type == unix.NLMSG_ERROR && i < uint32(len(batch))
					if refused && !yield(batch[i], failure(a)) {
						return
					}
				}
			}
		}
	}
}
