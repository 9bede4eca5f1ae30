package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const (
	messageNew                       = 0
	attrHelper                       = 5
	attrSourceNAT, attrDestNAT       = 6, 13
	natFirstV4, natPorts, natFirstV6 = 1, 3, 4
	natFirstPort, natLastPort        = 1, 2
	// statusKept is "seen a reply", "assured" and "confirmed".
	statusKept = 1<<1 | 1<<2 | 1<<3
	// tcpLiberal makes conntrack accept a window that it has not seen open.
	tcpLiberal = 0x08
)

// SourceTranslated reports whether the destination sees another source than the sender has.
func (f Flow) SourceTranslated() bool { return f.Reply.Dest != f.Original.Source }

// canPin leaves out the entries that hold more than a new one can be given.
func canPin(flow Flow, entry []byte) bool {
	hasHelper := nlsock.Attributes(entry[nl.SizeofNfgenmsg:]).Get(attrHelper) != nil
	return !hasHelper && (flow.Protocol == unix.IPPROTO_TCP || flow.Protocol == unix.IPPROTO_UDP)
}

// EachPinnable is Each, and also says whether Pin would serve the flow.
func (t *Table) EachPinnable(visit func(flow Flow, pinnable bool)) error {
	return t.each(func(flow Flow, entry []byte) { visit(flow, canPin(flow, entry)) })
}

// Pin makes the entries that match again, with the same translation as plain NAT. The kernel ends a
// masqueraded flow when its outgoing link changes, and leaves these alone. For a few microseconds each flow
// has no entry, so the caller should drop the packets that would start one.
func (t *Table) Pin(match func(Flow) bool) (pinned int, err error) {
	var swaps [][]nlsock.Message
	err = t.each(func(flow Flow, entry []byte) {
		attributes := nlsock.Attributes(entry[nl.SizeofNfgenmsg:])
		if canPin(flow, entry) && match(flow) {
			swaps = append(swaps, []nlsock.Message{
				{Kind: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE, Body: identify(entry)},
				{
					Kind: unix.NFNL_SUBSYS_CTNETLINK<<8 | messageNew, Flags: unix.NLM_F_CREATE | unix.NLM_F_EXCL,
					Body: describe(flow, entry[0], attributes),
				},
			})
		}
	})
	if err != nil {
		return 0, err
	}
	for _, swap := range swaps {
		// Both go in one datagram, so no kill comes between them.
		for _, refusal := range nlsock.Write(t.socket, swap, copyMessage) {
			if !errors.Is(refusal, unix.ENOENT) && !errors.Is(refusal, unix.EEXIST) { // it changed meanwhile
				err = refusal
			}
		}
		if err != nil { // the next would be lost too
			return pinned, fmt.Errorf("making a conntrack entry again: %w", err)
		}
		pinned++
	}
	return pinned, nil
}

func copyMessage(m nlsock.Message, room nlsock.Attributes) nlsock.Message {
	m.Body = append(room, m.Body...)
	return m
}

// describe asks for an entry like one that was listed. The kernel works out the reply from the NAT that it is given.
func describe(flow Flow, family byte, listed nlsock.Attributes) nlsock.Attributes {
	original := flow.Original
	request := nlsock.Attributes{family, unix.NFNETLINK_V0, 0, 0}.
		AddNested(nl.CTA_TUPLE_ORIG, encodeTuple(flow.Protocol, original)).
		AddNested(nl.CTA_TUPLE_REPLY, encodeTuple(flow.Protocol, Tuple{original.Dest, original.Source})).
		AddNested(attrSourceNAT, encodeNAT(flow.Reply.Dest)).
		Add(nl.CTA_STATUS, binary.BigEndian.AppendUint32(nil, listed.Get(nl.CTA_STATUS).BigUint32()&statusKept)...)
	if flow.Reply.Source != original.Dest {
		request = request.AddNested(attrDestNAT, encodeNAT(flow.Reply.Source))
	}
	for _, kind := range []uint16{nl.CTA_TIMEOUT, nl.CTA_MARK, nl.CTA_ZONE} {
		if value := listed.Get(kind); value != nil {
			request = request.Add(kind, value...)
		}
	}
	if state := listed.Get(nl.CTA_PROTOINFO).Get(nl.CTA_PROTOINFO_TCP).Get(nl.CTA_PROTOINFO_TCP_STATE); state != nil {
		tcp := nlsock.Attributes{}.Add(nl.CTA_PROTOINFO_TCP_STATE, state...).
			Add(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, tcpLiberal, tcpLiberal).
			Add(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, tcpLiberal, tcpLiberal)
		request = request.AddNested(nl.CTA_PROTOINFO, nlsock.Attributes{}.AddNested(nl.CTA_PROTOINFO_TCP, tcp))
	}
	return request
}

func encodePort(a netip.AddrPort) []byte { return binary.BigEndian.AppendUint16(nil, a.Port()) }

func encodeTuple(protocol uint8, t Tuple) nlsock.Attributes {
	var none nlsock.Attributes
	source, dest := uint16(nl.CTA_IP_V4_SRC), uint16(nl.CTA_IP_V4_DST)
	if t.Source.Addr().Is6() {
		source, dest = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	return none.AddNested(nl.CTA_TUPLE_IP, none.AddAddr(source, t.Source.Addr()).AddAddr(dest, t.Dest.Addr())).
		AddNested(nl.CTA_TUPLE_PROTO, none.Add(nl.CTA_PROTO_NUM, protocol).
			Add(nl.CTA_PROTO_SRC_PORT, encodePort(t.Source)...).Add(nl.CTA_PROTO_DST_PORT, encodePort(t.Dest)...))
}

func encodeNAT(to netip.AddrPort) nlsock.Attributes {
	var none nlsock.Attributes
	kind := uint16(natFirstV4)
	if to.Addr().Is6() {
		kind = natFirstV6
	}
	return none.AddAddr(kind, to.Addr()).
		AddNested(natPorts, none.Add(natFirstPort, encodePort(to)...).Add(natLastPort, encodePort(to)...))
}
