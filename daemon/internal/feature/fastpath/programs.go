package fastpath

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"runtime/debug"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// object is bpf/fastpath.c, compiled by "make bpf".
//
//go:embed fastpath.o
var object []byte

// programs is one load of the object. An earlier daemon's programs keep their
// own maps, so no layout has to stay the same between versions.
type programs struct {
	Pod        *ebpf.Program  `ebpf:"podway_pod"`
	Node       *ebpf.Program  `ebpf:"podway_node"`
	Pods       *ebpf.Map      `ebpf:"pods"`
	Uplink     *ebpf.Variable `ebpf:"uplink"`
	Tunnel     *ebpf.Variable `ebpf:"tunnel"`
	TunnelPort *ebpf.Variable `ebpf:"tunnel_port"`
}

// loaded is the programs and what has been written to their maps.
type loaded struct {
	programs
	pod, node program
	veths     map[netip.Addr]int
}

func load() (*loaded, error) {
	// Relocation reads the kernel's types, which take several MiB and are not needed again.
	defer debug.FreeOSMemory()

	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	var tick unix.Timespec // the coarse clocks advance once a jiffy
	if err := errors.Join(
		unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick),
		spec.Variables["jiffy_us"].Set(uint32(time.Duration(tick.Nano()).Microseconds())),
		spec.Variables["grant_shift"].Set(uint32(owned.ConnMarkGrantShift)),
	); err != nil {
		return nil, err
	}
	l := &loaded{veths: map[netip.Addr]int{}}
	if err := spec.LoadAndAssign(&l.programs, nil); err != nil {
		return nil, err
	}
	if l.pod, err = identify(l.Pod); err == nil {
		l.node, err = identify(l.Node)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// explain says why the programs cannot run here, or returns "" for an error that may pass.
func explain(err error) string {
	var rejected *ebpf.VerifierError
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EMFILE),
		errors.Is(err, unix.ENFILE):
		return ""
	case errors.As(err, &rejected) && len(rejected.Log) > 0:
		return fmt.Sprintf("the kernel rejects the program (%v)", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Sprintf("a security policy forbids loading eBPF programs (%v)", err)
	default:
		return fmt.Sprintf("it needs BTF and conntrack's eBPF functions in the kernel (%v)", err)
	}
}

// setPods makes the map of pods equal to veths.
func (l *loaded) setPods(veths map[netip.Addr]int) error {
	for addr := range l.veths {
		if _, keep := veths[addr]; !keep {
			err := l.Pods.Delete(addr.As16())
			if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
				return fmt.Errorf("taking %s off the fast path: %w", addr, err)
			}
			delete(l.veths, addr)
		}
	}
	for addr, index := range veths {
		if l.veths[addr] != index {
			if err := l.Pods.Put(addr.As16(), uint32(index)); err != nil {
				return fmt.Errorf("putting %s on the fast path: %w", addr, err)
			}
			l.veths[addr] = index
		}
	}
	return nil
}

// close leaves attached programs running.
func (l *loaded) close() { _, _, _ = l.Pod.Close(), l.Node.Close(), l.Pods.Close() }
