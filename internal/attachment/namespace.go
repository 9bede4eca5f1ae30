package attachment

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// ErrNamespace is the cause when a path does not lead to a pod's network namespace.
var ErrNamespace = errors.New("not a pod's network namespace")

// namespace is a pod's. Only the plugin opens one.
type namespace struct {
	*netlink.Handle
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
		err = fmt.Errorf("CNI_NETNS %q is %w", path, ErrNamespace)
	} else {
		n.Handle, err = newHandle(n.fd)
	}
	if err != nil {
		_ = n.fd.Close()
		return nil, err
	}
	return n, nil
}

func (n *namespace) close() {
	n.Close()
	_ = n.fd.Close()
}

// enableIPv6 is for runtimes that create namespaces with IPv6 off.
func (n *namespace) enableIPv6(link string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		err := netns.Set(n.fd)
		if err == nil {
			err = setSysctl("0", procSysNet, "ipv6/conf", link, "disable_ipv6")
		}
		done <- err
	}()
	return <-done
}

// awaitReady returns once a link carries packets, and takes those for its IPv6
// addresses. The kernel does both in the background, mostly before it is asked.
func awaitReady(h *netlink.Handle, link netlink.Link, addrs []netip.Addr) error {
	index := link.Attrs().Index
	ready := func() (bool, error) {
		now, err := h.LinkByIndex(index)
		if err != nil || now.Attrs().OperState != netlink.OperUp {
			return false, err
		}
		for _, addr := range addrs {
			if addr.Is4() {
				continue
			}
			routes, _ := h.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{OifIndex: index})
			if len(routes) == 0 || routes[0].Type != unix.RTN_LOCAL {
				return false, nil
			}
		}
		return true, nil
	}
	deadline := time.Now().Add(netlinkTimeout)
	for pause := 20 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 10*time.Millisecond) {
		if ok, err := ready(); ok || err != nil {
			return err
		}
		// time.Sleep would round this up to a millisecond.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil)
	}
	return fmt.Errorf("link %s did not become ready in %s", link.Attrs().Name, netlinkTimeout)
}

// RaiseLoopback sets lo up in a pod, and returns its addresses.
func RaiseLoopback(path string) ([]netip.Addr, error) {
	return onLoopback(path, func(n *namespace, lo netlink.Link) error { return n.LinkSetUp(lo) })
}

// CheckLoopback fails unless lo is up in a pod.
func CheckLoopback(path string) error {
	_, err := onLoopback(path, func(_ *namespace, lo netlink.Link) error {
		if !isUp(lo) {
			return errors.New("the pod's loopback interface is down")
		}
		return nil
	})
	return err
}

func onLoopback(path string, do func(*namespace, netlink.Link) error) ([]netip.Addr, error) {
	n, err := openNamespace(path)
	if err != nil {
		return nil, err
	}
	defer n.close()
	lo, err := n.LinkByName("lo")
	if err == nil {
		err = do(n, lo)
	}
	if err != nil {
		return nil, err
	}
	addrs, err := addrsOf(n.Handle)
	return addrs[lo.Attrs().Index], err
}
