package fastpath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// To take a program off tcx, the kernel holds its network lock for a grace
// period, link after link. A tc filter goes at no such cost. So the plugin gives
// a new veth a clsact qdisc, and the pod's program is a filter there. The daemon
// cannot add that qdisc, since a link drops packets meanwhile.

// slot is a link's ingress or clsact qdisc, if it has one.
type slot struct {
	clsact bool
	// foreign says that another program uses it.
	foreign bool
	// own is the program in Podway's filter, or 0.
	own ebpf.ProgramID
	// daemonMade says that the qdisc came with that filter, and not from ADD.
	daemonMade bool
}

// readQdiscs returns the links' slots, and the links that have a queue.
func readQdiscs(h *netlink.Handle) (slots map[int]slot, queued map[int]bool, err error) {
	qdiscs, err := nlsock.Retry(func() ([]netlink.Qdisc, error) { return h.QdiscList(nil) })
	if err != nil {
		return nil, nil, fmt.Errorf("listing qdiscs: %w", err)
	}
	slots, queued = map[int]slot{}, map[int]bool{}
	for _, q := range qdiscs {
		index := q.Attrs().LinkIndex
		switch {
		case q.Type() == "clsact":
			slots[index], err = readFilters(h, index)
			if err != nil {
				return nil, nil, fmt.Errorf("listing the tc filters of link %d: %w", index, err)
			}
		case q.Attrs().Parent == netlink.HANDLE_INGRESS:
			slots[index] = slot{foreign: true}
		case q.Type() != "noqueue":
			queued[index] = true
		}
	}
	return slots, queued, nil
}

func readFilters(h *netlink.Handle, index int) (slot, error) {
	s, link := slot{clsact: true}, &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		filters, err := nlsock.Retry(func() ([]netlink.Filter, error) { return h.FilterList(link, parent) })
		if err != nil {
			return s, err
		}
		for _, filter := range filters {
			bpf, ok := filter.(*netlink.BpfFilter)
			if ok && (bpf.Name == owned.PodProgram || bpf.Name == owned.NodeProgram) {
				s.own, s.daemonMade = ebpf.ProgramID(bpf.Id), bpf.Name == owned.NodeProgram
			} else {
				s.foreign = true
			}
		}
	}
	return s, nil
}

// setFilter makes want the program of Podway's filter, or removes the filter if want is the zero value.
func setFilter(h *netlink.Handle, index int, s slot, want program) error {
	if s.own == want.id {
		return nil
	}
	filter := &netlink.BpfFilter{Fd: -1, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1,
		Priority: owned.FilterPriority, Protocol: unix.ETH_P_ALL,
	}}
	qdisc := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}}
	if want.Program == nil && s.daemonMade && !s.foreign {
		return ignoreGone(h.QdiscDel(qdisc))
	}
	if want.Program == nil {
		return ignoreGone(h.FilterDel(filter))
	}
	if !s.clsact { // the uplink or the tunnel, on a kernel without tcx
		if err := h.QdiscAdd(qdisc); err != nil {
			return fmt.Errorf("adding a clsact qdisc (needs the kernel module sch_ingress): %w", err)
		}
	}
	filter.Fd, filter.Name, filter.DirectAction = want.FD(), want.name, true
	return h.FilterReplace(filter)
}

func ignoreGone(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
