package nfnetlink

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// From linux/netfilter/nfnetlink_queue.h.
const (
	queuePacket  = unix.NFNL_SUBSYS_QUEUE << 8
	queueVerdict = unix.NFNL_SUBSYS_QUEUE<<8 | 1
	queueConfig  = unix.NFNL_SUBSYS_QUEUE<<8 | 2

	queueConfigCommand, queueBind     = 1, 1
	queueConfigParams, copyPacket     = 2, 2
	queueConfigMask, queueConfigFlags = 4, 5
	failOpen                          = 1

	queuePacketHeader, queueVerdictHeader, queuePayload = 1, 2, 10
)

// Verdict is what becomes of a queued packet.
type Verdict uint32

// An accepted packet goes on to the next base chain.
const (
	Drop Verdict = iota
	Accept
)

// ReadQueue takes a queue and returns. Until ctx ends, one goroutine then calls queued.
// The kernel holds each packet until any goroutine gives its verdict, and passes those for which it has no room.
func ReadQueue(ctx context.Context, queue uint16, queued func(packet []byte, give func(Verdict))) error {
	big := binary.BigEndian
	config := nlsock.Attributes{}.Add(queueConfigCommand, queueBind, 0, 0, 0).
		Add(queueConfigParams, append(big.AppendUint32(nil, math.MaxUint16), copyPacket)...).
		Add(queueConfigMask, big.AppendUint32(nil, failOpen)...).
		Add(queueConfigFlags, big.AppendUint32(nil, failOpen)...)
	conn, err := bind(ctx, message(queueConfig, queue, config))
	if err != nil {
		return fmt.Errorf("taking netfilter queue %d (is nfnetlink_queue loaded, and the queue free?): %w", queue, err)
	}
	go receive(ctx, conn, queuePacket, func(a nlsock.Attributes) {
		id := a.Get(queuePacketHeader).BigUint32()
		queued(a.Get(queuePayload), func(verdict Verdict) {
			header := big.AppendUint32(big.AppendUint32(nil, uint32(verdict)), id)
			// It fails only once the queue has gone, and its packets with it.
			_, _ = conn.Send(message(queueVerdict, queue, nlsock.Attributes{}.Add(queueVerdictHeader, header...)))
		})
	})
	return nil
}
