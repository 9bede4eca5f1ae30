package rtnl

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// AddAddr gives a link a single address that is usable at once and brings no route.
func (c Conn) AddAddr(l *Link, a netip.Addr) error {
	b := nlsock.Attributes(binary.NativeEndian.AppendUint32([]byte{family(a), byte(a.BitLen()), 0, 0}, uint32(l.Index)))
	b = b.AddAddr(unix.IFA_LOCAL, a)
	if a.Is6() {
		b = b.AddUint32(unix.IFA_FLAGS, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE)
	}
	return c.Do(Create.message(unix.RTM_NEWADDR, 0, b))
}

// Addrs returns the addresses of every link, by its index.
func (c Conn) Addrs() (map[int32][]netip.Addr, error) {
	list, err := nlsock.List(c.Socket, unix.RTM_GETADDR, make(nlsock.Attributes, unix.SizeofIfAddrmsg), parseAddr)
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	addrs := map[int32][]netip.Addr{}
	for _, h := range list {
		addrs[h.link] = append(addrs[h.link], h.addr)
	}
	return addrs, nil
}

// Takes reports whether a link takes packets for an address as its own.
func (c Conn) Takes(l *Link, a netip.Addr) (local bool) {
	header := make(nlsock.Attributes, unix.SizeofRtMsg)
	header[0], header[1] = family(a), byte(a.BitLen())
	query := nlsock.Message{
		Kind: unix.RTM_GETROUTE, Body: header.AddAddr(unix.RTA_DST, a).AddUint32(unix.RTA_OIF, uint32(l.Index)),
	}
	err := c.Ask(query, func(m []byte) {
		r, _ := ParseRoute(m)
		local = r.Kind == Local
	})
	return local && err == nil
}

type linkAddr struct {
	link int32
	addr netip.Addr
}

func parseAddr(m []byte) (linkAddr, bool) {
	if len(m) < unix.SizeofIfAddrmsg {
		return linkAddr{}, false
	}
	attrs := nlsock.Attributes(m[unix.SizeofIfAddrmsg:])
	a := cmp.Or(attrs.Get(unix.IFA_LOCAL).Addr(), attrs.Get(unix.IFA_ADDRESS).Addr())
	return linkAddr{int32(binary.NativeEndian.Uint32(m[4:])), a}, a.IsValid()
}
