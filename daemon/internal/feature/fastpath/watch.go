package fastpath

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// Watch subscribes to what takes a link off the fast path, which is qdiscs,
// tc filters and routes with an MTU, and returns. Until ctx ends it then calls
// tcChanged or due, from another goroutine, whenever Apply has to run again.
func (p *Path) Watch(ctx context.Context, tcChanged, due func()) error {
	const protocolAt, typeAt = unix.SizeofNlMsghdr + 5, unix.SizeofNlMsghdr + 7
	routesChanged := func() {
		p.routesKnown.Store(false)
		due()
	}
	qdiscs := nlsock.Subscription{Groups: []int{unix.RTNLGRP_TC}, Lost: due, Each: func(kind uint16, _ []byte) {
		switch kind {
		case unix.RTM_NEWQDISC, unix.RTM_DELQDISC, unix.RTM_NEWTFILTER, unix.RTM_DELTFILTER:
			tcChanged()
		}
	}}
	routes := nlsock.Subscription{
		Groups: []int{unix.RTNLGRP_IPV4_ROUTE},
		Filter: []bpf.Instruction{ // all but the routes of peers and pods, and those of the node's own addresses
			bpf.LoadAbsolute{Off: protocolAt, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: owned.Protocol, SkipTrue: 3},
			bpf.LoadAbsolute{Off: typeAt, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.RTN_LOCAL, SkipTrue: 1},
			bpf.RetConstant{Val: 1 << 16},
			bpf.RetConstant{},
		},
		Lost: routesChanged,
		Each: func(_ uint16, route []byte) {
			if nlsock.Attributes(route[min(unix.SizeofRtMsg, len(route)):]).Get(unix.RTA_METRICS) != nil {
				routesChanged()
			}
		},
	}
	if err := errors.Join(qdiscs.Start(ctx), routes.Start(ctx)); err != nil {
		return fmt.Errorf("watching qdiscs and routes: %w", err)
	}
	return nil
}
