package fastpath

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// Programs are attached as tc filters (see filter.go), or to tcx without a
// bpf_link. The network link then holds them, so they outlive the daemon and need no bpffs.

type program struct {
	*ebpf.Program
	id   ebpf.ProgramID
	name string
}

func identify(p *ebpf.Program) (program, error) {
	info, err := p.Info()
	if err != nil {
		return program{}, err
	}
	id, _ := info.ID()
	return program{p, id, info.Name}, nil
}

// obstacle says why this process can neither attach nor detach programs, or is empty.
func obstacle() string {
	// Opening a program by its number takes that capability, and so does calling into a module.
	if _, err := ebpf.ProgramGetNextID(0); errors.Is(err, fs.ErrPermission) {
		return "managing eBPF programs needs CAP_SYS_ADMIN"
	}
	return ""
}

// hasTCX is false before Linux 6.6.
func hasTCX() bool {
	const loopback = 1
	_, err := attached(loopback)
	return !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, ebpf.ErrNotSupported)
}

// attached lists the programs on a link's ingress, in the order in which they run.
func attached(index int) ([]link.AttachedProgram, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return nil, err
	}
	return result.Programs, nil
}

// setProgram leaves want as Podway's only program on a link, or none if want is
// the zero value. It takes the place of an older one in a single step.
func (p *Path) setProgram(index int, s slot, want program) error {
	var err error
	switch {
	case !hasTCX():
		err = setFilter(p.netlink, index, s, want)
	case s.clsact:
		err = setFilter(p.netlink, index, s, want)
		if errors.Is(err, unix.ENOENT) { // the kernel lacks the module cls_bpf
			err = setTCX(index, want)
		} else if err == nil {
			err = setTCX(index, program{})
		}
	default:
		err = setTCX(index, want)
	}
	if err == nil || errors.Is(err, unix.ENODEV) { // its pod has just gone
		return nil
	}
	return fmt.Errorf("setting the eBPF program of link %d: %w", index, err)
}

func setTCX(index int, want program) error {
	present, err := attached(index)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(present, func(p link.AttachedProgram) bool { return p.ID == want.id }) {
		return nil
	}
	attach := link.RawAttachProgramOptions{Target: index, Attach: ebpf.AttachTCXIngress, Program: want.Program}
	for _, p := range present {
		old, err := openOwn(p.ID)
		if err != nil {
			return err
		}
		if old == nil {
			continue
		}
		if attach.Program != nil {
			attach.Anchor = link.ReplaceProgram(old)
			err = link.RawAttachProgram(attach)
			attach.Program = nil
		} else {
			err = link.RawDetachProgram(link.RawDetachProgramOptions{
				Target: index, Attach: ebpf.AttachTCXIngress, Program: old,
			})
		}
		_ = old.Close()
		if err != nil {
			return err
		}
	}
	if attach.Program == nil {
		return nil
	}
	return link.RawAttachProgram(attach) // last, so that other programs see every packet
}

// openOwn returns nil for a program that is not Podway's, or is gone.
func openOwn(id ebpf.ProgramID) (*ebpf.Program, error) {
	p, err := ebpf.NewProgramFromID(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := p.Info()
	if err != nil || (info.Name != owned.PodProgram && info.Name != owned.NodeProgram) {
		_ = p.Close()
		return nil, err
	}
	return p, nil
}
