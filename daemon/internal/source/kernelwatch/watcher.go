// Package kernelwatch holds the daemon's subscriptions to the kernel's events,
// one for links and routes and one for nftables, and hands each event to the
// features that asked for it. It changes nothing.
package kernelwatch

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// Event is a change to a link, address, neighbour, route, rule or setting that is no pod's.
type Event struct {
	// Kind is an RTM value, or 0 if events were lost and anything may have changed.
	Kind uint16
	// Body is valid only during the call.
	Body []byte
	// Index and Name are the link's, if the event names one. Index is AllLinks for a setting of all.
	Index int32
	Name  string
}

// AllLinks is the index in an event about a setting of all links.
const AllLinks = -1

// Lost reports whether events were lost.
func (e Event) Lost() bool { return e.Kind == 0 }

// Watcher calls handlers, which must not block. One that is added after Start misses the earlier events.
type Watcher struct {
	network handlers[Event]
	pods    handlers[PodEvent]
	tables  handlers[nft.Change]
	// ownPort is the socket whose writes are not reported.
	ownPort uint32
	names   linkNames
}

// OnNetwork asks for every Event.
func (w *Watcher) OnNetwork(handler func(Event)) { w.network.add(handler) }

// OnLink asks for changes to one link, its addresses and its settings.
func (w *Watcher) OnLink(name string, handler func()) {
	w.OnNetwork(func(e Event) {
		neighbour := e.Kind == unix.RTM_NEWNEIGH || e.Kind == unix.RTM_DELNEIGH
		if e.Lost() || e.Name == name && !neighbour {
			handler()
		}
	})
}

// OnPods asks for changes to pods' links and routes.
func (w *Watcher) OnPods(handler func(PodEvent)) { w.pods.add(handler) }

// OnTables asks for other programs' changes to any nftables table.
func (w *Watcher) OnTables(handler func(nft.Change)) { w.tables.add(handler) }

// OnTable asks for other programs' changes to one nftables table.
func (w *Watcher) OnTable(name string, handler func()) {
	w.OnTables(func(change nft.Change) {
		if change.Affects(name) {
			handler()
		}
	})
}

// IgnoreWritesOf has the kernel drop the echo of one netlink socket's writes, of which there may be thousands.
func (w *Watcher) IgnoreWritesOf(port uint32) { w.ownPort = port }

// Start subscribes and returns. The handlers are then called until ctx ends.
func (w *Watcher) Start(ctx context.Context) error {
	w.names = linkNames{}
	subscription := nlsock.Subscription{
		Groups: []int{
			unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_TC,
			unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
			unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
		},
		Filter: dropFrom(w.ownPort), Each: w.dispatch, Lost: w.lost,
	}
	if err := subscription.Start(ctx); err != nil {
		return fmt.Errorf("watching links and routes: %w", err)
	}
	return nft.Watch(ctx, func(change nft.Change) { w.tables.tell(change) })
}

func dropFrom(port uint32) []bpf.Instruction {
	if port == 0 {
		return nil
	}
	const portOffset = 12
	if littleEndian := binary.NativeEndian.Uint16([]byte{1, 0}) == 1; littleEndian {
		port = bits.ReverseBytes32(port) // the filter reads big-endian
	}
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: portOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: port, SkipTrue: 1},
		bpf.RetConstant{Val: 1 << 20},
		bpf.RetConstant{Val: 0},
	}
}

func (w *Watcher) dispatch(kind uint16, body []byte) {
	event, ok := w.names.describe(kind, body)
	if !ok {
		return
	}
	change, isPod := podEvent(event)
	switch {
	case !isPod:
		w.network.tell(event)
	case change != podUnchanged:
		w.pods.tell(change)
	}
}

func (w *Watcher) lost() {
	clear(w.names)
	w.network.tell(Event{})
	w.pods.tell(PodDamaged)
}
