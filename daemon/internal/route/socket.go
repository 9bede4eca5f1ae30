package route

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nlattr"
)

// The netlink library makes a round trip and several allocations for each
// object. A large cluster has 20,000, so those go through this socket instead.

const (
	// batchSize keeps the errors of a batch, should all fail, within the default receive buffer.
	batchSize    = 100
	dumpAttempts = 20
)

type socket struct {
	fd   int
	port uint32
	seq  uint32
	buf  []byte
}

func openSocket() (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 30}),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_EXT_ACK, 1),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1), // lets the kernel filter dumps
	)
	name, nameErr := unix.Getsockname(fd)
	addr, ok := name.(*unix.SockaddrNetlink)
	if err = errors.Join(err, nameErr); err != nil || !ok {
		_ = unix.Close(fd)
		return nil, err
	}
	return &socket{fd: fd, port: addr.Pid, buf: make([]byte, 64<<10)}, nil
}

// appendMessage frames what encode appends.
func (s *socket) appendMessage(b nlattr.Run, flags uint16, encode func(nlattr.Run) (uint16, nlattr.Run)) nlattr.Run {
	start := len(b)
	kind, b := encode(append(b, make([]byte, unix.SizeofNlMsghdr)...))
	s.seq++
	binary.NativeEndian.PutUint32(b[start:], uint32(len(b)-start))
	binary.NativeEndian.PutUint16(b[start+4:], kind)
	binary.NativeEndian.PutUint16(b[start+6:], unix.NLM_F_REQUEST|flags)
	binary.NativeEndian.PutUint32(b[start+8:], s.seq)
	return b
}

func (s *socket) send(b []byte) error {
	return unix.Sendto(s.fd, b, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

func (s *socket) receive(flags int) ([]syscall.NetlinkMessage, error) {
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
	code := -int32(nlattr.Run(m.Data).Uint32())
	if code == 0 {
		return nil
	}
	if len(m.Data) > unix.SizeofNlMsgerr {
		if text := nlattr.Run(m.Data[unix.SizeofNlMsgerr:]).Get(unix.NLMSGERR_ATTR_MSG).Text(); text != "" {
			return fmt.Errorf("%w (%s)", unix.Errno(code), text)
		}
	}
	return unix.Errno(code)
}

// dump passes each answer to each, and starts over if a concurrent change
// interrupts it. So each may see an object more than once.
func (s *socket) dump(kind uint16, request nlattr.Run, each func([]byte)) error {
	for range dumpAttempts {
		err := s.send(s.appendMessage(nil, unix.NLM_F_DUMP, func(b nlattr.Run) (uint16, nlattr.Run) { return kind, append(b, request...) }))
		if err != nil {
			return err
		}
		interrupted, err := s.readDump(each)
		if !interrupted || err != nil {
			return err
		}
	}
	return errors.New("it kept changing while it was read")
}

func (s *socket) readDump(each func([]byte)) (interrupted bool, err error) {
	for {
		messages, err := s.receive(0)
		if err != nil {
			return false, err
		}
		for _, m := range messages {
			if m.Header.Seq != s.seq {
				continue
			}
			interrupted = interrupted || m.Header.Flags&unix.NLM_F_DUMP_INTR != 0
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return interrupted, failure(m)
			}
			each(m.Data)
		}
	}
}

// write adds or deletes objects, and yields those that the kernel refused. It
// asks for no acknowledgement: the kernel has done the work when send returns.
func write[T object](s *socket, objects []T, add bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var flags uint16
		if add {
			flags = unix.NLM_F_CREATE | unix.NLM_F_REPLACE
		}
		var b nlattr.Run
		for len(objects) > 0 {
			batch, first := objects[:min(batchSize, len(objects))], s.seq+1
			objects, b = objects[len(batch):], b[:0]
			for _, o := range batch {
				b = s.appendMessage(b, flags, func(b nlattr.Run) (uint16, nlattr.Run) { return o.encode(b, add) })
			}
			for err := s.send(b); !errors.Is(err, unix.EAGAIN); {
				if err != nil {
					yield(batch[0], err)
					return
				}
				var messages []syscall.NetlinkMessage
				messages, err = s.receive(unix.MSG_DONTWAIT)
				for _, m := range messages {
					if i := m.Header.Seq - first; m.Header.Type == unix.NLMSG_ERROR && i < uint32(len(batch)) && !yield(batch[i], failure(m)) {
						return
					}
				}
			}
		}
	}
}
