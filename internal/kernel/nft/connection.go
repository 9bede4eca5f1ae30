package nft

import "sync"

// ownPorts holds the netlink ports of this process's writers, for Watch.
var ownPorts sync.Map

// connection is a Reader whose socket also writes.
type connection struct {
	*Reader
	port uint32
}

func dial() (*connection, error) {
	reader, err := OpenReader()
	if err != nil {
		return nil, err
	}
	port, err := reader.socket.Port()
	if err != nil {
		reader.Close()
		return nil, err
	}
	ownPorts.Store(port, true)
	return &connection{reader, port}, nil
}

func (c *connection) close() {
	ownPorts.Delete(c.port)
	c.Close()
}
