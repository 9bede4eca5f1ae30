// Package conntrack lists and deletes the kernel's connection tracking entries.
// It streams the table, which may hold a million of them, and reads the ports
// of every protocol that has some.
package conntrack

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// Tuple is one direction of a flow. The ports are 0 in a protocol that has none.
type Tuple struct{ Source, Dest netip.AddrPort }

// Flow is one entry. Reply differs from the reverse of Original where NAT applies.
type Flow struct {
	Protocol        uint8
	Original, Reply Tuple
	Mark            uint32
}

// Addrs returns the flow's addresses before and after NAT.
func (f Flow) Addrs() [4]netip.Addr {
	return [...]netip.Addr{f.Original.Source.Addr(), f.Original.Dest.Addr(), f.Reply.Source.Addr(), f.Reply.Dest.Addr()}
}

// Table is the conntrack table of the namespace where it was opened. It is for one goroutine.
type Table struct{ socket *nlsock.Socket }

// Open opens the table of the calling thread's network namespace.
func Open() (*Table, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("opening conntrack: %w", err)
	}
	return &Table{socket}, nil
}

// Close closes the socket. That waits until the kernel has finished with any
// recent nftables transaction, so a daemon keeps its Table open.
func (t *Table) Close() { t.socket.Close() }

// Each calls visit for every flow, of both families.
func (t *Table) Each(visit func(Flow)) error {
	return t.each(func(flow Flow, _ []byte) { visit(flow) })
}

// Delete deletes the flows that match, of both families. After an error the
// Table must be closed, since its socket may hold half a listing.
func (t *Table) Delete(match func(Flow) bool) error {
	var requests []nlsock.Attributes
	err := t.each(func(flow Flow, entry []byte) {
		if match(flow) {
			requests = append(requests, identify(entry))
		}
	})
	if err != nil {
		return err
	}
	refusals := nlsock.Write(t.socket, requests, func(request, room nlsock.Attributes) nlsock.Message {
		return nlsock.Message{
			Kind: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE, Body: append(room, request...),
		}
	})
	for _, err := range refusals {
		if !errors.Is(err, unix.ENOENT) { // it ended meanwhile
			return fmt.Errorf("deleting a conntrack entry: %w", err)
		}
	}
	return nil
}

func (t *Table) each(visit func(flow Flow, entry []byte)) error {
	dump := nlsock.Message{
		Kind: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET, Flags: unix.NLM_F_DUMP,
		Body: nlsock.Attributes{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, 0},
	}
	err := t.socket.Ask(dump, func(entry []byte) {
		if flow, ok := parse(entry); ok {
			visit(flow, entry)
		}
	})
	if err != nil {
		return fmt.Errorf("listing conntrack entries (is nf_conntrack_netlink loaded?): %w", err)
	}
	return nil
}

// parse refuses an entry with no tuple: a request to delete that would flush the table.
func parse(entry []byte) (flow Flow, ok bool) {
	if len(entry) < nl.SizeofNfgenmsg {
		return flow, false
	}
	for kind, value := range nlsock.Attributes(entry[nl.SizeofNfgenmsg:]).All() {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			flow.Protocol, flow.Original = parseTuple(value)
		case nl.CTA_TUPLE_REPLY:
			_, flow.Reply = parseTuple(value)
		case nl.CTA_MARK:
			flow.Mark = value.BigUint32()
		}
	}
	return flow, flow.Original.Source.IsValid()
}

func parseTuple(a nlsock.Attributes) (protocol uint8, t Tuple) {
	var source, dest netip.Addr
	for kind, value := range a.Get(nl.CTA_TUPLE_IP).All() {
		switch kind {
		case nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC:
			source = value.Addr()
		case nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST:
			dest = value.Addr()
		}
	}
	transport := a.Get(nl.CTA_TUPLE_PROTO)
	if number := transport.Get(nl.CTA_PROTO_NUM); len(number) > 0 {
		protocol = number[0]
	}
	return protocol, Tuple{
		netip.AddrPortFrom(source, transport.Get(nl.CTA_PROTO_SRC_PORT).BigUint16()),
		netip.AddrPortFrom(dest, transport.Get(nl.CTA_PROTO_DST_PORT).BigUint16()),
	}
}

// identify copies what names one entry: its family, tuple, zone and ID.
func identify(entry []byte) nlsock.Attributes {
	request := nlsock.Attributes{entry[0], unix.NFNETLINK_V0, 0, 0}
	for kind, value := range nlsock.Attributes(entry[nl.SizeofNfgenmsg:]).All() {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			request = request.AddNested(kind, value)
		case nl.CTA_ZONE, nl.CTA_ID:
			request = request.Add(kind, value...)
		}
	}
	return request
}
