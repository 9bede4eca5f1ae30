package plugin

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// killBefore runs a command and kills it as it enters its nth system call that
// could change the store or the kernel. That covers every state that a kill at
// any instruction can leave. It reports false if the command ended sooner.
func (n *node) killBefore(nth int, cmd *exec.Cmd) (killed bool) {
	n.t.Helper()
	changing := []uint64{
		unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_WRITE, unix.SYS_SYMLINKAT, unix.SYS_RENAMEAT, unix.SYS_UNLINKAT,
		unix.SYS_MKDIRAT,
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	must(n.t, n.Do(func() error { // which keeps one thread, as ptrace needs
		if err := cmd.Start(); err != nil {
			return err
		}
		defer func() { _ = cmd.Wait() }()
		pid := cmd.Process.Pid
		for {
			var status unix.WaitStatus
			thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
			switch {
			case errors.Is(err, unix.EINTR):
				continue
			case err != nil:
				return err
			case !status.Stopped() && thread != pid:
				continue
			case status.Exited() && status.ExitStatus() != 0:
				return fmt.Errorf("the plugin exited with %d", status.ExitStatus())
			case !status.Stopped():
				return nil
			}
			if status.StopSignal() == unix.SIGTRAP {
				_ = unix.PtraceSetOptions(thread,
					unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
			}
			if number, ok := entering(thread); ok && slices.Contains(changing, number) {
				if nth--; nth == 0 {
					killed = unix.Kill(pid, unix.SIGKILL) == nil
				}
			}
			_ = unix.PtraceSyscall(thread, 0)
		}
	}))
	return killed
}

func entering(thread int) (number uint64, ok bool) {
	var info struct {
		op     uint8
		_      [23]byte
		number uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info),
		uintptr(unsafe.Pointer(&info)), 0, 0)
	return info.number, errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY
}

func TestPluginKilledAtAnyPointLosesNoAddress(t *testing.T) {
	t.Parallel()
	// Each of these ends with the range's one address free again.
	recoveries := map[string]func(n *node, victim *pod) error{
		"DEL": func(_ *node, victim *pod) error { return victim.call("DEL") },
		"Repair": func(n *node, victim *pod) error {
			if n.repair(); len(n.records()) == 0 {
				return nil
			}
			// It got so far that the pod works, so the address must not be issued twice.
			wantReach(n.t, victim.Host, n.addrs[:1])
			wantError(n.t, n.newPod().add(), types.ErrTryAgainLater, single)
			return n.gc()
		},
	}
	for _, verb := range []string{"ADD", "DEL"} {
		for name, recovery := range recoveries {
			t.Run(verb+" then "+name, func(t *testing.T) {
				t.Parallel()
				n := newNode(t, single)
				victim := n.newPod()
				victim.extra["runtimeConfig"] = everything(8080)
				must(t, errors.Join(victim.add(), victim.call("DEL")))
				nth := 1
				for killed := true; killed; nth++ {
					if verb == "DEL" {
						must(t, victim.add())
					}
					killed = n.killBefore(nth, victim.command(verb))
					must(t, recovery(n, victim))
					n.wantEmpty()
				}
				if nth < 10 {
					t.Errorf("it was killed at only %d points", nth-2)
				}
			})
		}
	}
}

func TestFullDiskFailsAddAndDelStillWorks(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	dirs := []string{n.dataDir, owned.RunDir(n.dataDir)}
	for _, dir := range dirs {
		must(t, errors.Join(os.MkdirAll(dir, 0o755), unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k")))
		defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
	}
	a, b := n.start(everything(8080)), n.start()
	fill := func() {
		for _, dir := range dirs {
			if err := os.WriteFile(filepath.Join(dir, "filler"), make([]byte, 1<<20), 0o644); !errors.Is(err,
				unix.ENOSPC) {
				t.Fatalf("filling %s: %v", dir, err)
			}
		}
	}
	fill()
	wantError(t, n.newPod().add(), types.ErrIOFailure, "no space left")
	wantError(t, n.status(), types.ErrPluginNotAvailable, "no space left")
	wantEqual(t, len(n.storeFiles()), "6")
	must(t, errors.Join(a.call("CHECK"), a.call("DEL")))
	fill()
	must(t, errors.Join(b.call("CHECK"), n.gc()))
	n.wantEmpty()
	must(t, n.newPod().add())
}
