package nft

import (
	"errors"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

const (
	timeout = 30 * time.Second
	// A transaction is one datagram, and all its answers queue up before the
	// first is read. The size is a limit: the kernel allocates none of it.
	bufferSize = 256 << 20
)

// ownPorts holds the netlink ports of this process's writers, for Watch.
var ownPorts sync.Map

type connection struct {
	*nftables.Conn
	reader *Reader
	raw    *netlink.Conn
	port   uint32
}

func dial() (*connection, error) {
	reader, err := OpenReader()
	if err != nil {
		return nil, err
	}
	c := &connection{reader: reader}
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(raw *netlink.Conn) (err error) {
		c.raw = raw
		_ = raw.SetOption(netlink.CapAcknowledge, true)
		c.port, err = prepare(raw, bufferSize)
		return err
	}))
	if err != nil {
		reader.Close()
		return nil, err
	}
	ownPorts.Store(c.port, true)
	return c, nil
}

func (c *connection) close() {
	ownPorts.Delete(c.port)
	_ = c.CloseLasting()
	c.reader.Close()
}

func (c *connection) extendDeadline() { _ = c.raw.SetDeadline(time.Now().Add(timeout)) }

// prepare raises a netlink socket's buffers, past the system's limit where
// that is allowed, and returns its port.
func prepare(conn *netlink.Conn, size int) (port uint32, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		nlsock.Enlarge(int(fd), size)
		var name unix.Sockaddr
		name, err = unix.Getsockname(int(fd))
		if addr, ok := name.(*unix.SockaddrNetlink); ok {
			port = addr.Pid
		}
	})
	return port, errors.Join(controlErr, err)
}
