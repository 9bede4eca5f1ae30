package rtnl

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// Link is a network interface.
type Link struct {
	Index             int32
	Name, Kind, Alias string
	MAC               net.HardwareAddr
	MTU               int
	// Up is what was asked for, and Ready says that the link carries packets.
	Up, Ready bool
	// Peer is the index of a veth's other end, if that is in another namespace.
	Peer int32
}

const (
	operUp         = 6      // IF_OPER_UP
	skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	vethPeer       = 1      // VETH_INFO_PEER
	addrGenNone    = 1      // IN6_ADDR_GEN_MODE_NONE
)

// ifinfo returns a struct ifinfomsg that sets the changed flags.
func ifinfo(index int32, flags, changed uint32) nlsock.Attributes {
	order := binary.NativeEndian
	return order.AppendUint32(order.AppendUint32(order.AppendUint32(make([]byte, 4, 128), uint32(index)), flags),
		changed)
}

func parseLink(m []byte) (*Link, bool) {
	if len(m) < unix.SizeofIfInfomsg {
		return nil, false
	}
	l := &Link{Index: int32(binary.NativeEndian.Uint32(m[4:])), Up: binary.NativeEndian.Uint32(m[8:])&unix.IFF_UP != 0}
	elsewhere := false
	for kind, value := range nlsock.Attributes(m[unix.SizeofIfInfomsg:]).All() {
		switch kind {
		case unix.IFLA_IFNAME:
			l.Name = value.Text()
		case unix.IFLA_IFALIAS:
			l.Alias = value.Text()
		case unix.IFLA_LINKINFO:
			l.Kind = value.Get(unix.IFLA_INFO_KIND).Text()
		case unix.IFLA_ADDRESS:
			l.MAC = net.HardwareAddr(bytes.Clone(value))
		case unix.IFLA_MTU:
			l.MTU = int(value.Uint32())
		case unix.IFLA_OPERSTATE:
			l.Ready = bytes.Equal(value, []byte{operUp})
		case unix.IFLA_LINK:
			l.Peer = int32(value.Uint32())
		case unix.IFLA_LINK_NETNSID:
			elsewhere = true
		}
	}
	if !elsewhere {
		l.Peer = 0
	}
	return l, true
}

func linkQuery() nlsock.Attributes {
	return ifinfo(0, 0, 0).AddUint32(unix.IFLA_EXT_MASK, skipStatistics)
}

// Links lists all links.
func (c Conn) Links() ([]*Link, error) {
	links, err := nlsock.List(c.Socket, unix.RTM_GETLINK, linkQuery(), parseLink)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	return links, nil
}

// Link fails with ENODEV if no link has the name.
func (c Conn) Link(name string) (link *Link, err error) {
	query := nlsock.Message{Kind: unix.RTM_GETLINK, Body: linkQuery().AddText(unix.IFLA_IFNAME, name)}
	if err := c.Ask(query, func(m []byte) { link, _ = parseLink(m) }); err != nil {
		return nil, fmt.Errorf("looking up link %s: %w", name, err)
	}
	return link, nil
}

// FindLink returns nil if no link has the name.
func (c Conn) FindLink(name string) (*Link, error) {
	link, err := c.Link(name)
	if errors.Is(err, unix.ENODEV) {
		return nil, nil
	}
	return link, err
}

// newLink describes a link by its name, MAC and MTU. By default the kernel
// would set up a queue for each CPU, and use one.
func newLink(l Link) nlsock.Attributes {
	return ifinfo(0, 0, 0).AddText(unix.IFLA_IFNAME, l.Name).Add(unix.IFLA_ADDRESS, l.MAC...).
		AddUint32(unix.IFLA_MTU, uint32(l.MTU)).
		AddUint32(unix.IFLA_NUM_TX_QUEUES, 1).AddUint32(unix.IFLA_NUM_RX_QUEUES, 1)
}

// AddVeth makes a veth whose peer is in the namespace that a descriptor names.
func (c Conn) AddVeth(here, peer Link, namespace int) error {
	data := nlsock.Attributes{}.Add(vethPeer, newLink(peer).AddUint32(unix.IFLA_NET_NS_FD, uint32(namespace))...)
	info := nlsock.Attributes{}.AddText(unix.IFLA_INFO_KIND, "veth").Add(unix.IFLA_INFO_DATA, data...)
	return c.Do(Create.message(unix.RTM_NEWLINK, 0, newLink(here).Add(unix.IFLA_LINKINFO, info...)))
}

// DeleteLink removes a link, and a veth's peer with it.
func (c Conn) DeleteLink(l *Link) error {
	return c.Do(nlsock.Message{Kind: unix.RTM_DELLINK, Body: ifinfo(l.Index, 0, 0)})
}

// DeleteGroup removes all links of a group at once.
func (c Conn) DeleteGroup(group uint32) error {
	return c.Do(nlsock.Message{Kind: unix.RTM_DELLINK, Body: ifinfo(0, 0, 0).AddUint32(unix.IFLA_GROUP, group)})
}

func (c Conn) setLink(body nlsock.Attributes) error {
	return c.Do(nlsock.Message{Kind: unix.RTM_SETLINK, Body: body})
}

// SetUp raises a link.
func (c Conn) SetUp(l *Link) error { return c.setLink(ifinfo(l.Index, unix.IFF_UP, unix.IFF_UP)) }

// SetDown lowers a link.
func (c Conn) SetDown(l *Link) error { return c.setLink(ifinfo(l.Index, 0, unix.IFF_UP)) }

// SetName renames a link.
func (c Conn) SetName(l *Link, name string) error {
	return c.setLink(ifinfo(l.Index, 0, 0).AddText(unix.IFLA_IFNAME, name))
}

// SetAlias takes at most 255 bytes.
func (c Conn) SetAlias(l *Link, alias string) error {
	return c.setLink(ifinfo(l.Index, 0, 0).Add(unix.IFLA_IFALIAS, []byte(alias)...))
}

// SetGroup moves a link to a group. The kernel announces that if the link is up.
func (c Conn) SetGroup(l *Link, group uint32) error {
	return c.setLink(ifinfo(l.Index, 0, 0).AddUint32(unix.IFLA_GROUP, group))
}

// SetMAC changes a link's address.
func (c Conn) SetMAC(l *Link, mac net.HardwareAddr) error {
	return c.setLink(ifinfo(l.Index, 0, 0).Add(unix.IFLA_ADDRESS, mac...))
}

// SkipLinkLocal keeps the kernel from making a link-local address, which it
// would spend a second on checking for duplicates. It fails where there is no IPv6.
func (c Conn) SkipLinkLocal(l *Link) error {
	ipv6 := nlsock.Attributes{}.Add(unix.AF_INET6,
		nlsock.Attributes{}.Add(unix.IFLA_INET6_ADDR_GEN_MODE, addrGenNone)...)
	return c.setLink(ifinfo(l.Index, 0, 0).Add(unix.IFLA_AF_SPEC, ipv6...))
}
