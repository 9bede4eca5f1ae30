// Package nfnetlink receives the packets that netfilter rules hand to this
// process, in the network namespace of the calling thread.
package nfnetlink

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

const (
	headerSize = 4
	bufferSize = 1 << 20
)

// message addresses a log group or a queue, by its number.
func message(kind netlink.HeaderType, number uint16, attributes nlsock.Attributes) netlink.Message {
	header := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, number)
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: append(header, attributes...),
	}
}

// bind returns a socket that has sent its configuration, and is closed when ctx ends.
func bind(ctx context.Context, config netlink.Message) (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	config.Header.Flags |= netlink.Acknowledge
	_, err = conn.Send(config)
	for acknowledged := false; err == nil && !acknowledged; { // a packet may come first
		var answers []netlink.Message
		answers, err = conn.Receive()
		acknowledged = len(answers) > 0 && answers[0].Header.Type == netlink.Error
	}
	err = errors.Join(err, conn.SetOption(netlink.NoENOBUFS, true), conn.SetReadBuffer(bufferSize))
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}

// receive passes on the attributes of each message of a kind, until ctx ends.
func receive(ctx context.Context, conn *netlink.Conn, kind netlink.HeaderType, each func(nlsock.Attributes)) {
	for ctx.Err() == nil {
		messages, _ := conn.Receive() // an error costs packets, and leaves the socket usable
		for _, m := range messages {
			if m.Header.Type == kind && len(m.Data) >= headerSize {
				each(m.Data[headerSize:])
			}
		}
	}
}
