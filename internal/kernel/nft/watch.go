package nft

import (
	"context"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// Change is something that another program did to the ruleset.
type Change struct {
	// Table is empty when changes were lost, so that any table may be affected.
	Table string
	// Elements says that only set elements changed.
	Elements bool
	// BaseChain says that a chain with a hook was added or changed.
	BaseChain bool
}

// Affects reports whether the change may concern a table.
func (c Change) Affects(table string) bool { return c.Table == "" || c.Table == table }

// Watch subscribes to the ruleset and returns. Until ctx ends it then calls
// changed for everything but this process's own writes.
func Watch(ctx context.Context, changed func(Change)) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err == nil {
		err = enlarge(conn, 16<<20)
	}
	if err != nil {
		return fmt.Errorf("watching nftables (is the nf_tables module loaded?): %w", err)
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		for ctx.Err() == nil {
			messages, err := conn.Receive()
			if errors.Is(err, unix.ENOBUFS) {
				changed(Change{})
			}
			for _, m := range messages {
				kind := m.Header.Type & 0xff
				if _, own := ownPorts.Load(m.Header.PID); own || kind == unix.NFT_MSG_NEWGEN ||
					len(m.Data) < genmsgSize {
					continue
				}
				changed(Change{
					Table:    nlsock.Attributes(m.Data[genmsgSize:]).Get(attrTable).Text(),
					Elements: kind == unix.NFT_MSG_NEWSETELEM || kind == unix.NFT_MSG_DELSETELEM,
					BaseChain: kind == unix.NFT_MSG_NEWCHAIN &&
						nlsock.Attributes(m.Data[genmsgSize:]).Get(unix.NFTA_CHAIN_HOOK) != nil,
				})
			}
		}
	}()
	return nil
}

func enlarge(conn *netlink.Conn, size int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { nlsock.Enlarge(int(fd), size) })
}
