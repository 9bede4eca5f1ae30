package isolate

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
)

const (
	refusedMap = "podway_refused"
	// mostRefused is how many of a pod's attempts are shown: the latest.
	mostRefused = 256
)

// attempt and tally are the key and the value of refusedMap, as in bpf/guard.c.
type (
	attempt struct {
		Source, Dest [16]byte
		Port         [2]byte
		Protocol     uint16
	}
	tally struct{ Packets, FirstNS, LastNS uint64 }
)

// bootTime is where the programs' clock starts. It is read once, so that an attempt keeps its time.
var bootTime = sync.OnceValue(func() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime)
	return time.Now().Round(0).Add(-time.Duration(uptime.Nano()))
})

// refusedOn returns what the pod behind a veth has tried to send. Without a guard that is nothing,
// since the table then logs those packets.
func refusedOn(a attacher, s sandbox) (refused []feature.RefusedFlow) {
	tallies := openRefused(a, s.index)
	if tallies == nil {
		return nil
	}
	defer tallies.Close()

	byAttempt := map[attempt]tally{} // an iteration starts again when a flood evicts its place
	var key attempt
	var value tally
	for entries := tallies.Iterate(); entries.Next(&key, &value); {
		byAttempt[key] = value
	}
	for key, value := range byAttempt {
		refused = append(refused, feature.RefusedFlow{
			Flow: policy.Flow{
				Src: netip.AddrFrom16(key.Source).Unmap(), Dst: netip.AddrFrom16(key.Dest).Unmap(),
				Protocol: policy.Protocol(key.Protocol), Port: binary.BigEndian.Uint16(key.Port[:]),
			},
			Pod: s.ref(), Packets: value.Packets,
			First: bootTime().Add(time.Duration(value.FirstNS)), Last: bootTime().Add(time.Duration(value.LastNS)),
		})
	}
	slices.SortFunc(refused, func(a, b feature.RefusedFlow) int {
		return cmp.Compare(b.Last.UnixNano(), a.Last.UnixNano())
	})
	return refused[:min(len(refused), mostRefused)]
}

// openRefused returns nil if the veth has no guard, or if this process may not read it.
func openRefused(a attacher, veth int) *ebpf.Map {
	id, err := a.find(veth, fromPod)
	if err != nil || id == 0 {
		return nil
	}
	program, err := programInfo(id)
	if err != nil {
		return nil
	}
	ids, _ := program.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			continue
		}
		if info, err := m.Info(); err == nil && info.Name == refusedMap {
			return m
		}
		_ = m.Close()
	}
	return nil
}
