package attachment

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/rtnl"
)

// ErrNamespace is the cause when a path does not lead to a pod's network namespace.
var ErrNamespace = errors.New("not a pod's network namespace")

// namespace is a pod's. Only the plugin opens one.
type namespace struct {
	rtnl.Conn
	fd netns.NsHandle
}

func openNamespace(path string) (*namespace, error) {
	// Without O_NONBLOCK, a path that names a pipe would hang.
	raw, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("CNI_NETNS %q is %w: %w", path, ErrNamespace, err)
	}
	n := &namespace{fd: netns.NsHandle(raw)}
	if kind, _ := unix.IoctlRetInt(raw, unix.NS_GET_NSTYPE); kind != unix.CLONE_NEWNET {
		_ = n.fd.Close()
		return nil, fmt.Errorf("CNI_NETNS %q is %w", path, ErrNamespace)
	}
	err = n.inside(func() (err error) {
		n.Conn, err = rtnl.Open()
		return err
	})
	if err != nil {
		_ = n.fd.Close()
		return nil, err
	}
	return n, nil
}

// inside runs do in the namespace, to open a socket or a sysctl there.
func (n *namespace) inside(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return fmt.Errorf("opening the node's namespace: %w", err)
	}
	defer home.Close()
	if err := netns.Set(n.fd); err != nil {
		return fmt.Errorf("entering the pod's namespace: %w", err)
	}
	err = do()
	if err := netns.Set(home); err != nil {
		panic(fmt.Errorf("leaving the pod's namespace: %w", err)) // all else would happen in the wrong one
	}
	return err
}

func (n *namespace) close() {
	n.Close()
	_ = n.fd.Close()
}

// awaitReady returns once a link carries packets, and takes those for its IPv6
// addresses. The kernel does both in the background, mostly before it is asked.
func awaitReady(conn rtnl.Conn, link *rtnl.Link, addrs []netip.Addr) error {
	const patience = 30 * time.Second
	ready, err := poll(patience, func() (bool, error) {
		now, err := conn.Link(link.Name)
		return err == nil && now.Ready &&
			!slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Is6() && !conn.Takes(link, a) }), err
	})
	if !ready && err == nil {
		return fmt.Errorf("link %s did not become ready in %s", link.Name, patience)
	}
	return err
}

// RaiseLoopback sets lo up in a pod, and returns its addresses.
func RaiseLoopback(path string) ([]netip.Addr, error) {
	return onLoopback(path, func(n *namespace, lo *rtnl.Link) error { return n.SetUp(lo) })
}

// CheckLoopback fails unless lo is up in a pod.
func CheckLoopback(path string) error {
	_, err := onLoopback(path, func(_ *namespace, lo *rtnl.Link) error {
		if !lo.Up {
			return errors.New("the pod's loopback interface is down")
		}
		return nil
	})
	return err
}

func onLoopback(path string, do func(*namespace, *rtnl.Link) error) ([]netip.Addr, error) {
	n, err := openNamespace(path)
	if err != nil {
		return nil, err
	}
	defer n.close()
	lo, err := n.Link("lo")
	if err == nil {
		err = do(n, lo)
	}
	if err != nil {
		return nil, err
	}
	addrs, err := n.Addrs()
	return addrs[lo.Index], err
}
