//go:build bench

package bench

import (
	"errors"
	"io"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
)

// socket is used through bare system calls, since whatever Go's runtime added
// to each would pull all ratios towards 1.
type socket int

func newSocket(addr netip.Addr, kind int) (socket, error) {
	domain := unix.AF_INET6
	if addr.Is4() {
		domain = unix.AF_INET
	}
	fd, err := unix.Socket(domain, kind|unix.SOCK_CLOEXEC, 0)
	return socket(fd), err
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// bound returns a socket of a host whose calls fail rather than hang.
func bound(h *lab.Host, addr netip.AddrPort, kind int) (s socket, err error) {
	err = h.Do(func() (err error) {
		s, err = newSocket(addr.Addr(), kind)
		return err
	})
	if err != nil {
		return s, err
	}
	return s, errors.Join(
		unix.SetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}),
		unix.Bind(int(s), sockaddr(addr)),
	)
}

func (s socket) close() { _ = unix.Close(int(s)) }

func (s socket) call(number uintptr, b []byte, flags uintptr) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(number, uintptr(s), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags,
			0, 0)
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, errno
		case n == 0:
			return 0, io.EOF
		default:
			return int(n), nil
		}
	}
}

// pass sends as much of b as fits, and receives it at the other end.
func pass(from, to socket, b []byte) (int, error) {
	sent, err := from.call(unix.SYS_SENDTO, b, unix.MSG_DONTWAIT)
	for left := sent; left > 0 && err == nil; {
		var n int
		n, err = to.call(unix.SYS_RECVFROM, b, 0)
		left -= n
	}
	return sent, err
}

// roundTrip passes a request and its answer.
func roundTrip(client, server socket, b []byte) error {
	_, err := pass(client, server, b)
	if err == nil {
		_, err = pass(server, client, b)
	}
	return err
}

// connect opens a TCP connection from the calling thread's namespace.
func connect(listener socket, to netip.AddrPort) (client, server socket, err error) {
	if client, err = newSocket(to.Addr(), unix.SOCK_STREAM); err != nil {
		return 0, 0, err
	}
	err = unix.Connect(int(client), sockaddr(to))
	if err == nil {
		for {
			fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_CLOEXEC, 0, 0)
			if errno == 0 {
				return client, socket(fd), nil
			}
			err = errno
			if errno != unix.EINTR {
				break
			}
		}
	}
	client.close()
	return 0, 0, err
}
