package nfnetlink

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logPacket = unix.NFNL_SUBSYS_ULOG << 8
	logConfig = unix.NFNL_SUBSYS_ULOG<<8 | 1

	logConfigCommand, logBind = 1, 1
	logPayload, logPrefix     = 9, 10
)

// ReadLog takes a log group and returns. Until ctx ends, one goroutine then calls logged.
func ReadLog(ctx context.Context, group uint16, logged func(prefix string, packet []byte)) error {
	conn, err := bind(ctx, message(logConfig, group, nlsock.Attributes{}.Add(logConfigCommand, logBind)))
	if err != nil {
		return fmt.Errorf("taking netfilter log group %d (is nfnetlink_log loaded, and the group free?): %w",
			group, err)
	}
	go receive(ctx, conn, logPacket, func(a nlsock.Attributes) { logged(a.Get(logPrefix).Text(), a.Get(logPayload)) })
	return nil
}
