package fastpath

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// LongestTick is how long the programs may take to notice a change.
const LongestTick = 10 * time.Millisecond

// Reveal makes the programs send a pod's packets through the node's end of its
// veth for a while, so that a capture there sees them. It needs no daemon, and
// nothing has to undo it. It does nothing to a veth that has no program.
func Reveal(veth int, duration time.Duration) error {
	ids, err := programsOn(veth)
	if err != nil {
		return fmt.Errorf("listing the veth's eBPF programs: %w", err)
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return err
	}
	for _, id := range ids {
		if err := watch(id, uint32(veth), uint64(now.Nano()+duration.Nanoseconds())); err != nil {
			return fmt.Errorf("telling the fast path of the capture, which takes CAP_SYS_ADMIN: %w", err)
		}
	}
	return nil
}

// programsOn lists Podway's filter on a link, and all programs on its tcx.
func programsOn(index int) (ids []ebpf.ProgramID, err error) {
	s, err := readFilters(&netlink.Handle{}, index)
	if err != nil {
		return nil, err
	}
	if s.own != 0 {
		return []ebpf.ProgramID{s.own}, nil
	}
	if !hasTCX() {
		return nil, nil
	}
	present, err := attached(index)
	for _, p := range present {
		ids = append(ids, p.ID)
	}
	return ids, err
}

func watch(id ebpf.ProgramID, veth uint32, until uint64) error {
	p, err := openOwn(id)
	if p == nil {
		return err
	}
	defer p.Close()
	m, err := mapOf(p, owned.WatchedMap)
	if err != nil {
		return err
	}
	if m == nil {
		return errors.New("the program is of a release that cannot be watched; upgrade the node")
	}
	err = m.Put(veth, until)
	return errors.Join(err, m.Close())
}

// mapOf opens one of a program's maps, or returns nil if the program has none of that name.
func mapOf(p *ebpf.Program, name string) (*ebpf.Map, error) {
	info, err := p.Info()
	if err != nil {
		return nil, err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		if m, err := openMap(id, name); m != nil || err != nil {
			return m, err
		}
	}
	return nil, nil
}

// openMap returns nil for a map that has another name, or is gone.
func openMap(id ebpf.MapID, name string) (*ebpf.Map, error) {
	m, err := ebpf.NewMapFromID(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := m.Info()
	if err != nil || info.Name != name {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}
