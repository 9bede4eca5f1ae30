package isolate

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// A guard is the two eBPF programs of bpf/guard.c on one veth. The veth holds
// them, so they need no process, no flush removes them, and they end with the pod.

// object is bpf/guard.c, compiled by "make bpf".
//
//go:embed guard.o
var object []byte

// hook is one direction of a veth.
type hook struct {
	program string
	tcx     ebpf.AttachType
	// parent is the place of a tc filter, for a kernel without tcx.
	parent uint32
}

var (
	fromPod = hook{owned.IsolateFromProgram, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS}
	toPod   = hook{owned.IsolateToProgram, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS}
	hooks   = []hook{fromPod, toPod}
)

// attacher is one way to put programs on a veth, which is given by its index.
type attacher interface {
	// find returns the guard's program on a hook, or 0.
	find(veth int, h hook) (ebpf.ProgramID, error)
	// attach puts the program before all others.
	attach(veth int, h hook, program *ebpf.Program) error
	detach(veth int, h hook, id ebpf.ProgramID) error
}

// kernelsAttacher returns tcx since Linux 6.6, and tc filters before that.
func kernelsAttacher() attacher {
	const loopback = 1
	if _, err := link.QueryPrograms(link.QueryOptions{Target: loopback, Attach: ebpf.AttachTCXIngress}); err != nil {
		return tcFilter{}
	}
	return tcx{}
}

// addGuard gives a veth its guard, and reports whether it had none.
func addGuard(a attacher, veth int) (added bool, err error) {
	present, err := findGuard(a, veth)
	if err != nil || len(present) == len(hooks) {
		return false, err
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return false, err
	}
	loaded, err := ebpf.NewCollection(spec)
	if errors.Is(err, fs.ErrPermission) {
		return false, errNoCapability
	}
	if err != nil {
		return false, fmt.Errorf("loading the eBPF programs: %w", err)
	}
	defer loaded.Close()

	// The programs share a map, so one that is left alone cannot be kept.
	if err := removeGuard(a, veth); err != nil {
		return false, err
	}
	for _, h := range hooks {
		if err := a.attach(veth, h, loaded.Programs[h.program]); err != nil {
			return false, fmt.Errorf("attaching the eBPF program %s: %w", h.program, err)
		}
	}
	return true, nil
}

var errNoCapability = errors.New("eBPF programs take CAP_SYS_ADMIN, which the chart grants with the fast path; " +
	"run the command as root on the node")

func findGuard(a attacher, veth int) (map[hook]ebpf.ProgramID, error) {
	present := map[hook]ebpf.ProgramID{}
	for _, h := range hooks {
		id, err := a.find(veth, h)
		if errors.Is(err, fs.ErrPermission) {
			return nil, errNoCapability
		}
		if err != nil {
			return nil, fmt.Errorf("listing the veth's eBPF programs: %w", err)
		}
		if id != 0 {
			present[h] = id
		}
	}
	return present, nil
}

func removeGuard(a attacher, veth int) error {
	present, err := findGuard(a, veth)
	if err != nil {
		return err
	}
	for h, id := range present {
		if err := a.detach(veth, h, id); err != nil {
			return fmt.Errorf("detaching the eBPF program %s: %w", h.program, err)
		}
	}
	return nil
}

type tcx struct{}

func (tcx) find(veth int, h hook) (ebpf.ProgramID, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: veth, Attach: h.tcx})
	if err != nil {
		return 0, err
	}
	for _, attached := range result.Programs {
		info, err := programInfo(attached.ID)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return 0, err
		}
		if info.Name == h.program {
			return attached.ID, nil
		}
	}
	return 0, nil
}

func (tcx) attach(veth int, h hook, program *ebpf.Program) error {
	return link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: veth, Attach: h.tcx, Program: program, Anchor: link.Head(),
	})
}

func (tcx) detach(veth int, h hook, id ebpf.ProgramID) error {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return err
	}
	defer program.Close()
	return link.RawDetachProgram(link.RawDetachProgramOptions{Target: veth, Attach: h.tcx, Program: program})
}

func programInfo(id ebpf.ProgramID) (*ebpf.ProgramInfo, error) {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	return program.Info()
}

type tcFilter struct{}

func device(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

func filterOn(veth int, h hook) *netlink.BpfFilter {
	return &netlink.BpfFilter{Fd: -1, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: veth, Parent: h.parent, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL,
	}}
}

func (tcFilter) find(veth int, h hook) (ebpf.ProgramID, error) {
	filters, err := nlsock.Retry(func() ([]netlink.Filter, error) { return netlink.FilterList(device(veth), h.parent) })
	for _, filter := range filters {
		if bpf, ok := filter.(*netlink.BpfFilter); ok && bpf.Name == h.program {
			return ebpf.ProgramID(bpf.Id), nil
		}
	}
	return 0, err
}

func (tcFilter) attach(veth int, h hook, program *ebpf.Program) error {
	qdiscs, err := nlsock.Retry(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(device(veth)) })
	if err != nil {
		return err
	}
	for _, qdisc := range qdiscs {
		if qdisc.Type() == "ingress" {
			return errors.New("before Linux 6.6, a limit on what the pod sends leaves no place for it")
		}
	}
	err = netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: veth, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	filter := filterOn(veth, h)
	filter.Fd, filter.Name, filter.DirectAction = program.FD(), h.program, true
	return netlink.FilterAdd(filter)
}

func (tcFilter) detach(veth int, h hook, _ ebpf.ProgramID) error {
	return netlink.FilterDel(filterOn(veth, h))
}
