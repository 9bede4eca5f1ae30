package iptables

import (
	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// bufferSize holds a whole transaction and its answers. It is a limit: the kernel allocates none of it.
const bufferSize = 64 << 20

// Transact makes changes to tables of any family, all or none.
func Transact(changes ...func(*nftables.Conn) error) error {
	conn, err := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error {
		raw, err := socket.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) { nlsock.Enlarge(int(fd), bufferSize) })
	}))
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err := change(conn); err != nil {
			return err
		}
	}
	return conn.Flush()
}
