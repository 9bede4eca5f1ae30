package kernelwatch

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// PodEvent says what happened to some pod's attachment.
type PodEvent uint8

// The events.
const (
	podUnchanged PodEvent = iota
	// PodDamaged means that a pod lost something, if only because it is being deleted.
	PodDamaged
	// PodChanged means that a pod's link or route appeared.
	PodChanged
	// PodLeaving means that DEL has handed a pod's link over.
	PodLeaving
)

// PodGather is how long pods' events should gather, so that the ADD or DEL behind them has finished.
const PodGather = 200 * time.Millisecond

func podEvent(e Event) (change PodEvent, isPod bool) {
	if e.Kind == unix.RTM_NEWROUTE || e.Kind == unix.RTM_DELROUTE {
		route, ours := rtnl.ParseRoute(e.Body)
		if e.Kind == unix.RTM_NEWROUTE {
			return PodChanged, ours && route.ToPod()
		}
		return PodDamaged, ours && route.ToPod()
	}
	if !owned.IsPodLink(e.Name) {
		return podUnchanged, false
	}
	switch {
	case e.Lowered():
		return PodDamaged, true
	case e.Kind == unix.RTM_NEWLINK && linkGroup(e.Body) == owned.LeavingGroup:
		return PodLeaving, true
	case e.Kind == unix.RTM_NEWLINK:
		return PodChanged, true
	case e.Kind == unix.RTM_DELADDR, e.Kind == unix.RTM_DELNEIGH, e.Kind == unix.RTM_DELQDISC,
		e.Kind == unix.RTM_DELTFILTER:
		return PodDamaged, true
	}
	return podUnchanged, true
}

func linkGroup(link []byte) uint32 {
	return nlsock.Attributes(link[unix.SizeofIfInfomsg:]).Get(unix.IFLA_GROUP).Uint32()
}
