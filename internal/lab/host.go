package lab

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// netnsDir is where "ip netns" looks.
const netnsDir = "/run/netns"

// Host is a network namespace: a machine, a router or a pod.
type Host struct {
	Name string
	// Path is the namespace's file.
	Path string
	// Netlink works inside the namespace.
	Netlink *netlink.Handle

	t     T
	ns    netns.NsHandle
	close sync.Once
}

// NewHost returns an empty namespace with its loopback up.
func NewHost(t T, name string) *Host {
	t.Helper()
	return newHost(t, name, netns.New)
}

// AdoptHost returns a namespace that exists already. What a test does to it
// outlasts the lab, so this is only for a virtual machine that is thrown away.
func AdoptHost(t T, name, path string) *Host {
	t.Helper()
	return newHost(t, name, func() (netns.NsHandle, error) {
		ns, err := netns.GetFromPath(path)
		if err == nil {
			err = netns.Set(ns)
		}
		return ns, err
	})
}

func newHost(t T, name string, enter func() (netns.NsHandle, error)) *Host {
	t.Helper()
	if os.Getenv(stageVariable) != stageReady {
		t.Fatalf("lab.Enter was not called")
	}
	h := &Host{Name: name, t: t}
	Must(t, "creating the namespace of "+name, onOwnThread(func() error { return h.create(enter) }))
	t.Cleanup(h.Destroy)
	Must(t, "raising lo", h.Netlink.LinkSetUp(h.Link("lo")))
	return h
}

func (h *Host) create(enter func() (netns.NsHandle, error)) (err error) {
	// Tests that run side by side may choose the same name.
	for n := 1; ; n++ {
		h.Path = filepath.Join(netnsDir, h.Name)
		if n > 1 {
			h.Path += fmt.Sprint("-", n)
		}
		f, err := os.OpenFile(h.Path, os.O_CREATE|os.O_EXCL, 0o444)
		if err == nil {
			_ = f.Close()
			break
		}
		if !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	if h.ns, err = enter(); err != nil {
		return err
	}
	if err := unix.Mount("/proc/thread-self/ns/net", h.Path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	h.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE, unix.NETLINK_NETFILTER)
	return err
}

// Destroy lets go of the namespace. The kernel removes it once its sockets and
// processes are gone too.
func (h *Host) Destroy() {
	h.close.Do(func() {
		h.Netlink.Close()
		_ = h.ns.Close()
		_ = unix.Unmount(h.Path, unix.MNT_DETACH)
		_ = os.Remove(h.Path)
	})
}

// onOwnThread runs f, which may change its thread's network namespace.
func onOwnThread(f func() error) error {
	runtime.LockOSThread()
	origin, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		err := netns.Set(origin)
		if err == nil {
			runtime.UnlockOSThread()
		}
		_ = origin.Close()
	}()
	return f()
}

// Do runs f inside the namespace. Sockets that it opens and processes that it
// starts stay there; goroutines that it starts do not.
func (h *Host) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(h.ns); err != nil {
			return fmt.Errorf("entering %s: %w", h.Name, err)
		}
		return f()
	})
}

// Try runs a program in the namespace and returns all that it printed.
func (h *Host) Try(program string, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := h.Do(cmd.Run); err != nil {
		return out.String(), fmt.Errorf("%s %s on %s: %w: %s", program, strings.Join(args, " "), h.Name, err, &out)
	}
	return out.String(), nil
}

// Run is Try for a program that must succeed.
func (h *Host) Run(program string, args ...string) string {
	h.t.Helper()
	out, err := h.Try(program, args...)
	Must(h.t, "running", err)
	return out
}

// Sh runs a shell script that must succeed.
func (h *Host) Sh(script string) string {
	h.t.Helper()
	return h.Run("sh", "-ec", script)
}

// Sysctl writes a file under /proc/sys/net, such as "ipv4/ip_forward".
func (h *Host) Sysctl(key, value string) {
	h.t.Helper()
	Must(h.t, "setting "+key, h.Do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) }))
}

// Link returns a link that must exist.
func (h *Host) Link(name string) netlink.Link {
	h.t.Helper()
	link, err := h.Netlink.LinkByName(name)
	Must(h.t, "finding "+name+" on "+h.Name, err)
	return link
}

// AddAddr gives a link an address that is usable at once.
func (h *Host) AddAddr(link string, addr netip.Prefix) {
	h.t.Helper()
	err := h.Netlink.AddrAdd(h.Link(link), &netlink.Addr{IPNet: netipx.PrefixIPNet(addr), Flags: unix.IFA_F_NODAD})
	Must(h.t, "adding "+addr.String(), err)
}

// Route adds a route.
func (h *Host) Route(to netip.Prefix, via netip.Addr) {
	h.t.Helper()
	err := h.Netlink.RouteAdd(&netlink.Route{Dst: netipx.PrefixIPNet(to), Gw: net.IP(via.AsSlice())})
	Must(h.t, "adding a route to "+to.String(), err)
}

// Gateways adds a default route through each address.
func (h *Host) Gateways(gateways ...netip.Addr) {
	h.t.Helper()
	for _, via := range gateways {
		h.Route(netip.PrefixFrom(via, 0).Masked(), via)
	}
}

// Forward makes the host a router.
func (h *Host) Forward() {
	h.t.Helper()
	h.Sysctl("ipv4/ip_forward", "1")
	h.Sysctl("ipv6/conf/all/forwarding", "1")
}

// Prefixes parses CIDRs that are known to be valid.
func Prefixes(cidrs ...string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		prefixes[i] = netip.MustParsePrefix(cidr)
	}
	return prefixes
}
