package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	stageVariable = "PODWAY_LAB_STAGE"
	stageEntered  = "entered"
	stageReady    = "ready"
)

// TempRoot is a folder in memory that vanishes with the lab.
const TempRoot = "/run/lab"

// Enter runs this program again inside the outer namespaces, and returns only
// there. The first process waits and exits with the second's status. Without
// root it needs user namespaces. Call it before anything else.
func Enter() error {
	switch os.Getenv(stageVariable) {
	case stageReady:
		return nil
	case stageEntered:
		if os.Getpid() != 1 {
			return fmt.Errorf("%s is set outside a lab; unset it", stageVariable)
		}
		return setUpInside()
	}
	status, err := runInside()
	if err != nil {
		return err
	}
	os.Exit(status)
	return nil
}

func runInside() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), stageVariable+"="+stageEntered)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("creating namespaces needs root, or user namespaces that the system allows: %w", err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	var exit *exec.ExitError
	if err := cmd.Wait(); errors.As(err, &exit) {
		return max(exit.ExitCode(), 1), nil
	} else if err != nil {
		return 0, err
	}
	return 0, nil
}

func setUpInside() error {
	for _, m := range []struct {
		kind, target string
		flags        uintptr
	}{
		{"", "/", unix.MS_REC | unix.MS_PRIVATE},
		{"tmpfs", "/run", 0},
		{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
	} {
		if err := unix.Mount(m.kind, m.target, m.kind, m.flags, ""); err != nil {
			return fmt.Errorf("mounting the lab's %s (without root, the system must allow user namespaces): %w",
				m.target, err)
		}
	}
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(lo); err != nil {
		return err
	}
	for _, dir := range []string{netnsDir, TempRoot} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := os.Setenv("TMPDIR", TempRoot); err != nil {
		return err
	}
	return os.Setenv(stageVariable, stageReady)
}
