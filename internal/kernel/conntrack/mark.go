package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// OpenFlow is a flow that has not been seen to close, with what names its entry.
type OpenFlow struct {
	Flow
	identity nlsock.Attributes
	status   uint32
}

// ListOpen returns the flows that match, without the TCP connections that have closed.
func (t *Table) ListOpen(match func(Flow) bool) (flows []OpenFlow, err error) {
	err = t.each(func(flow Flow, entry []byte) {
		attributes := nlsock.Attributes(entry[nl.SizeofNfgenmsg:])
		state := attributes.Get(nl.CTA_PROTOINFO).Get(nl.CTA_PROTOINFO_TCP).Get(nl.CTA_PROTOINFO_TCP_STATE)
		closed := len(state) > 0 && (state[0] == nl.TCP_CONNTRACK_TIME_WAIT || state[0] == nl.TCP_CONNTRACK_CLOSE)
		if !closed && match(flow) {
			flows = append(flows, OpenFlow{flow, identify(entry), attributes.Get(nl.CTA_STATUS).BigUint32()})
		}
	})
	return flows, err
}

// SetMark replaces the flows' marks. The entry of a flow that is not TCP then ends after lifetime,
// whatever packets follow: nothing else tells a later flow with the same ports from this one.
func (t *Table) SetMark(flows []OpenFlow, mark uint32, lifetime time.Duration) error {
	const fixedTimeout = 1 << 10 // IPS_FIXED_TIMEOUT
	word := func(value uint32) []byte { return binary.BigEndian.AppendUint32(nil, value) }
	refusals := nlsock.Write(t.socket, flows, func(flow OpenFlow, room nlsock.Attributes) nlsock.Message {
		body := append(room, flow.identity...).Add(nl.CTA_MARK, word(mark)...)
		if flow.Protocol != unix.IPPROTO_TCP {
			body = body.Add(nl.CTA_TIMEOUT, word(uint32(lifetime.Seconds()))...).
				Add(nl.CTA_STATUS, word(flow.status|fixedTimeout|statusSeenReplyAndAssured)...)
		}
		return nlsock.Message{Kind: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_NEW, Body: body}
	})
	for _, err := range refusals {
		if !errors.Is(err, unix.ENOENT) { // it ended meanwhile
			return fmt.Errorf("marking a conntrack entry: %w", err)
		}
	}
	return nil
}

// statusSeenReplyAndAssured may have been set since a flow was listed, and the kernel refuses to clear them.
const statusSeenReplyAndAssured = 1<<1 | 1<<2
