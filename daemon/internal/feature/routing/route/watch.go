package route

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// Event says what a change in the kernel calls for.
type Event uint8

// The events.
const (
	ignored Event = iota
	// Damaged means that routing state may be missing or wrong.
	Damaged
	// HostChanged means that links, addresses or settings have to be looked at.
	HostChanged
	// PodDamaged means that a pod lost something, if only because it is being deleted.
	PodDamaged
	// PodChanged means that a pod's link or route appeared.
	PodChanged
	// PodLeaving means that DEL has handed a pod's link over.
	PodLeaving
)

// Watch subscribes to the kernel's changes and returns. Until ctx ends it then
// calls notify, which must not block, for those that matter.
func (k *Kernel) Watch(ctx context.Context, notify func(Event)) error {
	own, err := k.conn.Port()
	if err != nil {
		return fmt.Errorf("watching links and routes: %w", err)
	}
	// The kernel drops the echo of our own writes. Its filter reads big-endian.
	const portOffset = 12
	if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		own = bits.ReverseBytes32(own)
	}
	pods := podLinks{}
	err = nlsock.Subscription{
		Groups: []int{
			unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_TC,
			unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
			unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
		},
		Filter: []bpf.Instruction{
			bpf.LoadAbsolute{Off: portOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: own, SkipTrue: 1},
			bpf.RetConstant{Val: 1 << 20},
			bpf.RetConstant{Val: 0},
		},
		Each: func(kind uint16, m []byte) {
			if event := k.classify(kind, m, pods); event != ignored {
				notify(event)
			}
		},
		Lost: func() {
			clear(pods)
			notify(Damaged)
			notify(PodDamaged)
		},
	}.Start(ctx)
	if err != nil {
		return fmt.Errorf("watching links and routes: %w", err)
	}
	return nil
}

// podLinks remembers which links are pods', since most messages name none.
type podLinks map[int32]bool

func (p podLinks) has(index int32) bool {
	pod, known := p[index]
	if !known {
		name, err := linkName(index)
		if pod = host.IsPodLink(name); err != nil {
			return false
		}
		p[index] = pod
	}
	return pod
}

func linkName(index int32) (string, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	request, _ := unix.NewIfreq("")
	request.SetUint32(uint32(index))
	err = unix.IoctlIfreq(fd, unix.SIOCGIFNAME, request)
	return request.Name(), err
}

func when(condition bool, event Event) Event {
	if condition {
		return event
	}
	return ignored
}

func (k *Kernel) classify(kind uint16, m []byte, pods podLinks) Event {
	const indexEnd = 8 // links, addresses, neighbours and qdiscs have the link's index before here
	if len(m) < indexEnd {
		return ignored
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	index := int32(binary.NativeEndian.Uint32(m[4:]))
	switch kind {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		return k.classifyRoute(kind == unix.RTM_NEWROUTE, m)
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		_, ours := rtnl.ParseRule(m)
		return when(ours, Damaged)
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		if index != k.links.Tunnel {
			_, permanent := rtnl.ParseNeighbour(m)
			return when(kind == unix.RTM_DELNEIGH && (permanent || pods[index]) && pods.has(index), PodDamaged)
		}
		n, permanent := rtnl.ParseNeighbour(m)
		key, whole := Neighbour(n).hashes()
		want, wanted := k.want[key]
		present := kind == unix.RTM_NEWNEIGH && permanent
		return when(present != wanted || present && want != whole, Damaged)
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		return k.classifyLink(kind == unix.RTM_NEWLINK, index, m, pods)
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		if pods.has(index) {
			return when(kind == unix.RTM_DELADDR, PodDamaged)
		}
		if kind == unix.RTM_DELADDR && k.links.has(index) {
			return Damaged // IPv4 routes go silently with their source address
		}
		// Single addresses elsewhere are those of IPVS services and the like, by the thousand.
		return when(k.links.has(index) || k.links.Underlay == 0 || m[1] != 32 && m[1] != 128, HostChanged)
	case unix.RTM_NEWNETCONF:
		const netconfIndex = 1 // NETCONFA_IFINDEX, which is -1 for "all"
		index = int32(nlsock.Attributes(m[4:]).Get(netconfIndex).Uint32())
		return when(index == -1 || k.links.has(index), HostChanged)
	case unix.RTM_DELQDISC, unix.RTM_DELTFILTER:
		return when(pods.has(index), PodDamaged)
	}
	return ignored
}

func (l Links) has(index int32) bool {
	return index == l.Underlay || index == l.Tunnel || index == l.WireGuard
}

func (k *Kernel) classifyRoute(added bool, m []byte) Event {
	r, ours := parseRoute(m)
	key, _ := r.hashes()
	switch _, wanted := k.want[key]; {
	case ours && r.toPod() && added:
		return PodChanged
	case ours && r.toPod():
		return PodDamaged
	case ours || wanted && added:
		return Damaged
	case r.Table != MainTable:
		return ignored
	case r.Dst.Bits() == 0:
		return HostChanged
	default: // it may have replaced the route to a pod
		return when(added && r.Dst.IsSingleIP() && m[5] != unix.RTPROT_KERNEL && k.isLocal(r.Dst.Addr()), PodDamaged)
	}
}

func (k *Kernel) isLocal(a netip.Addr) bool {
	return slices.ContainsFunc(k.covered, func(p netip.Prefix) bool { return p.Contains(a) })
}

func (k *Kernel) classifyLink(present bool, index int32, m []byte, pods podLinks) Event {
	if len(m) < unix.SizeofIfInfomsg || m[0] == unix.AF_BRIDGE {
		return ignored
	}
	attrs := nlsock.Attributes(m[unix.SizeofIfInfomsg:])
	name := attrs.Get(unix.IFLA_IFNAME).Text()
	flags, changedFlags := binary.NativeEndian.Uint32(m[8:]), binary.NativeEndian.Uint32(m[12:])
	lowered := !present || flags&unix.IFF_UP == 0 && changedFlags == unix.IFF_UP|changedFlags&unix.IFF_RUNNING
	if pods[index] = host.IsPodLink(name); !present {
		delete(pods, index)
	}
	switch {
	case host.IsPodLink(name) && lowered:
		return PodDamaged
	case host.IsPodLink(name) && attrs.Get(unix.IFLA_GROUP).Uint32() == owned.LeavingGroup:
		return PodLeaving
	case host.IsPodLink(name):
		return PodChanged
	case k.links.has(index) && lowered:
		return Damaged // IPv4 routes go silently with their link
	default:
		return when(k.links.has(index) || k.links.Underlay == 0 || name == owned.Tunnel ||
			name == owned.WireGuard, HostChanged)
	}
}
