package flows

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// halfSlots is as in bpf/tally.h.
const halfSlots = 16384

// settleTime is longer than a timer tick, for which the fast path goes on using a slot that it has found.
const settleTime = 30 * time.Millisecond

// slot is as in bpf/tally.h. The ports are in network order.
type slot struct {
	client, dialled, server           [16]byte
	dialledPort, serverPort           [2]byte
	protocol, clientLink, serverLink  uint32
	tag, taken                        uint32
	attempts, answers, refusals, late uint32
	opening, sent, received           uint64
	first                             int64
	span, jiffy                       uint32
}

// tallyMemory is the whole map.
type tallyMemory struct {
	halves [2][halfSlots]slot
	seed   uint64
	half   atomic.Uint32
}

// tally is the kernel's table of counters, mapped into the daemon's memory for as long as the daemon runs.
type tally struct {
	*ebpf.Map
	memory *tallyMemory
}

func newTally() (*tally, error) {
	const size, slots = unsafe.Sizeof(slot{}), 2*halfSlots + 1
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: owned.TallyMap, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: uint32(size),
		MaxEntries: slots,
	})
	if err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(m.FD(), 0, int(size*slots), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = m.Close()
		return nil, fmt.Errorf("mapping the counters: %w", err)
	}
	t := &tally{m, (*tallyMemory)(unsafe.Pointer(&mapped[0]))}
	t.memory.seed = rand.Uint64() // so that no sender can aim at the slots of others
	return t, nil
}

// isFilling says that one pod is near the end of its share of the slots.
func (t *tally) isFilling() bool {
	return atomic.LoadUint32(&t.memory.halves[t.memory.half.Load()][0].taken) > halfSlots/16
}

// drain has the programs count in the other half. It returns the half that they have left, which
// the caller reads and then clears.
func (t *tally) drain() *[halfSlots]slot {
	old := t.memory.half.Load()
	t.memory.half.Store(1 - old)
	time.Sleep(settleTime)
	return &t.memory.halves[old]
}

// route is what all connections in one slot have in common.
type route struct {
	client          netip.Addr
	dialled, server netip.AddrPort
	protocol        policy.Protocol
}

func routeOf(f policy.Flow) route {
	server := netip.AddrPortFrom(f.Dst, f.Port)
	return route{client: f.Src, dialled: server, server: server, protocol: f.Protocol}
}

// links are the indexes of the two ends' veths, or 0 for an end that is no pod of this node.
type links struct{ client, server int }

// count is one slot's content. Its route is zero if the flows found no slot of their own.
type count struct {
	route
	links links
	// attempts counts first packets. answers and refusals count first replies, of which
	// late were to the attempts of an earlier count.
	attempts, answers, refusals, late uint64
	// opening is the bytes that clients sent before any reply, and sent those after one.
	opening, sent, received uint64
	first, last             time.Time
}

func (c count) span() status.Counts { return status.Counts{First: c.first, Time: c.last} }

// clock turns the kernel's monotonic time into the time of day.
type clock struct{ boot time.Time }

func readClock() clock {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // this clock always exists
	return clock{time.Now().Round(0).Add(-time.Duration(now.Nano()))}
}

func (c clock) at(monotonic int64) time.Time { return c.boot.Add(time.Duration(monotonic)) }

// isEmpty is true for a free slot, and for a share whose pod has found a slot for each flow.
func (s *slot) isEmpty() bool {
	return s.attempts|s.answers|s.refusals == 0 && s.opening|s.sent|s.received == 0
}

func (s *slot) count(clock clock) count {
	c := count{
		links:    links{int(s.clientLink), int(s.serverLink)},
		attempts: uint64(s.attempts), answers: uint64(s.answers), refusals: uint64(s.refusals), late: uint64(s.late),
		opening: s.opening, sent: s.sent, received: s.received,
		first: clock.at(s.first), last: clock.at(s.first + int64(s.span)<<10),
	}
	if s.protocol != 0 {
		withPort := func(addr [16]byte, port [2]byte) netip.AddrPort {
			return netip.AddrPortFrom(netip.AddrFrom16(addr).Unmap(), binary.BigEndian.Uint16(port[:]))
		}
		c.route = route{
			client: netip.AddrFrom16(s.client).Unmap(), protocol: policy.Protocol(s.protocol),
			dialled: withPort(s.dialled, s.dialledPort), server: withPort(s.server, s.serverPort),
		}
	}
	return c
}
