package fastpath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	mdnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// links is what a Desired comes to in the kernel.
type links struct {
	uplink, tunnel int // 0 if not used
	veths          map[netip.Addr]int
	pods           int
	// skipped says why the uplink or the tunnel is not used.
	skipped []string
}

// survey picks the links that may be used. The programs run before a link's
// ingress qdisc and deliver to a pod without passing its veth's queue, so they
// must keep off links that have those: a bandwidth limit is made of them.
func survey(h *netlink.Handle, want Desired) (links, error) {
	qdiscs, err := consistent(func() ([]netlink.Qdisc, error) { return h.QdiscList(nil) })
	if err != nil {
		return links{}, fmt.Errorf("listing qdiscs: %w", err)
	}
	filtered, queued := map[int]bool{}, map[int]bool{}
	for _, q := range qdiscs {
		if a := q.Attrs(); a.Parent == netlink.HANDLE_INGRESS {
			filtered[a.LinkIndex] = true
		} else if q.Type() != "noqueue" {
			queued[a.LinkIndex] = true
		}
	}

	found := links{veths: map[netip.Addr]int{}}
	usable := func(name string) (int, error) {
		if name == "" {
			return 0, nil
		}
		l, err := h.LinkByName(name)
		switch {
		case errors.As(err, new(netlink.LinkNotFoundError)):
		case err != nil:
			return 0, fmt.Errorf("finding %s: %w", name, err)
		case l.Attrs().EncapType != "ether":
			found.skipped = append(found.skipped, name+" is not an Ethernet link")
		case l.Type() == "bridge": // br_netfilter runs a part of netfilter before the program would
			found.skipped = append(found.skipped, name+" is a bridge")
		case filtered[l.Attrs().Index]:
			found.skipped = append(found.skipped, name+" has an ingress or clsact qdisc")
		default:
			return l.Attrs().Index, nil
		}
		return 0, nil
	}
	if found.uplink, err = usable(want.Uplink); err != nil {
		return links{}, err
	}
	if found.tunnel, err = usable(want.Tunnel); err != nil {
		return links{}, err
	}

	// An ioctl for each name costs far less than a dump of the links.
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return links{}, err
	}
	defer unix.Close(socket)
	for _, pod := range want.Pods {
		request, err := unix.NewIfreq(pod.Veth)
		if err == nil {
			err = unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
		}
		if errors.Is(err, unix.ENODEV) {
			continue
		} else if err != nil {
			return links{}, fmt.Errorf("finding %q: %w", pod.Veth, err)
		}
		if index := int(request.Uint32()); !filtered[index] && !queued[index] {
			found.pods++
			for _, addr := range pod.Addrs {
				found.veths[addr] = index
			}
		}
	}
	return found, nil
}

// consistent repeats a dump that changes interrupted.
func consistent[T any](dump func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// Watch subscribes to qdiscs and returns. Until ctx ends it then calls changed
// whenever one comes or goes, after which Apply is due.
func Watch(ctx context.Context, changed func()) error {
	conn, err := mdnetlink.Dial(unix.NETLINK_ROUTE, &mdnetlink.Config{Groups: unix.RTMGRP_TC})
	if err != nil {
		return fmt.Errorf("watching qdiscs: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		for ctx.Err() == nil {
			messages, err := conn.Receive()
			due := errors.Is(err, unix.ENOBUFS)
			for _, m := range messages {
				due = due || m.Header.Type == unix.RTM_NEWQDISC || m.Header.Type == unix.RTM_DELQDISC
			}
			if due {
				changed()
			}
		}
	}()
	return nil
}
