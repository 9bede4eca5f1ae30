package fastpath

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// Watch subscribes to what takes a link off the fast path, which is qdiscs and
// routes with an MTU, and returns. Until ctx ends it then calls due, from
// another goroutine, whenever Apply has to run again.
func (p *Path) Watch(ctx context.Context, due func()) error {
	qdiscs, err := subscribe(ctx, unix.RTMGRP_TC, nil)
	if err != nil {
		return fmt.Errorf("watching qdiscs: %w", err)
	}
	const protocolAt = unix.SizeofNlMsghdr + 5
	routes, err := subscribe(ctx, unix.RTMGRP_IPV4_ROUTE, []bpf.Instruction{ // all but the peers' routes
		bpf.LoadAbsolute{Off: protocolAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: owned.Protocol, SkipTrue: 1},
		bpf.RetConstant{Val: 1 << 16},
		bpf.RetConstant{},
	})
	if err != nil {
		return fmt.Errorf("watching routes: %w", err)
	}
	go follow(ctx, qdiscs, func(m netlink.Message) bool {
		return m.Header.Type == unix.RTM_NEWQDISC || m.Header.Type == unix.RTM_DELQDISC
	}, due)
	go follow(ctx, routes, hasMetrics, func() {
		p.routesKnown.Store(false)
		due()
	})
	return nil
}

func subscribe(ctx context.Context, groups uint32, filter []bpf.Instruction) (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: groups})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	program, err := bpf.Assemble(filter)
	if err == nil && len(program) > 0 {
		err = conn.SetBPF(program)
	}
	return conn, err
}

// follow calls changed after a message that matters, and after messages were lost.
func follow(ctx context.Context, conn *netlink.Conn, matters func(netlink.Message) bool, changed func()) {
	for ctx.Err() == nil {
		messages, err := conn.Receive()
		if errors.Is(err, unix.ENOBUFS) || slices.ContainsFunc(messages, matters) {
			changed()
		}
	}
}

func hasMetrics(route netlink.Message) bool {
	attributes, _ := netlink.UnmarshalAttributes(route.Data[min(unix.SizeofRtMsg, len(route.Data)):])
	return slices.ContainsFunc(attributes, func(a netlink.Attribute) bool { return a.Type&^unix.NLA_F_NESTED == unix.RTA_METRICS })
}
