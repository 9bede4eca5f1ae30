// Package device sets up the links that features create for themselves. It
// touches only the link that it is given.
package device

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// Links is one part's handle on the links of the calling thread's network namespace.
type Links struct {
	*netlink.Handle
	sysctls sysctl.Dir
}

// Open returns a handle, which the caller closes.
func Open(sysctls sysctl.Dir) (Links, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return Links{}, fmt.Errorf("opening netlink: %w", err)
	}
	if err := handle.SetSocketTimeout(30 * time.Second); err != nil {
		handle.Close()
		return Links{}, fmt.Errorf("opening netlink: %w", err)
	}
	return Links{handle, sysctls}, nil
}

// Find returns a link, or nil.
func (l Links) Find(name string) (netlink.Link, error) {
	link, err := l.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	return link, err
}

// Remove deletes a link and reports whether it was there.
func (l Links) Remove(name string) (existed bool, err error) {
	link, err := l.Find(name)
	if link == nil {
		return false, err
	}
	if err := l.LinkDel(link); err != nil {
		return false, fmt.Errorf("deleting %s: %w", name, err)
	}
	return true, nil
}

// Configure gives a link its MTU, its settings and exactly these addresses, and raises it.
func (l Links) Configure(link netlink.Link, mtu int, addrs []netip.Addr) (changed bool, err error) {
	attrs := link.Attrs()
	if attrs.MTU != mtu {
		changed = true
		if err := l.LinkSetMTU(link, mtu); err != nil {
			return changed, fmt.Errorf("setting the MTU of %s: %w", attrs.Name, err)
		}
	}
	down := attrs.Flags&net.FlagUp == 0
	for key, value := range linkSettings(addrs, down) {
		written, err := l.sysctls.Set(fmt.Sprintf(key, attrs.Name), value)
		if err != nil {
			return changed, err
		}
		changed = changed || written
	}
	if down {
		changed = true
		if err := l.LinkSetUp(link); err != nil {
			return changed, fmt.Errorf("raising %s: %w", attrs.Name, err)
		}
	}
	written, err := l.setAddresses(link, addrs)
	if err != nil {
		return true, fmt.Errorf("giving %s its addresses: %w", attrs.Name, err)
	}
	return changed || written, nil
}

func linkSettings(addrs []netip.Addr, down bool) map[string]string {
	settings := map[string]string{"ipv4/conf/%s/rp_filter": "2", "ipv6/conf/%s/accept_ra": "0"}
	if slices.ContainsFunc(addrs, netip.Addr.Is6) {
		settings["ipv6/conf/%s/disable_ipv6"] = "0"
	}
	if slices.ContainsFunc(addrs, netip.Addr.Is4) {
		settings["ipv4/conf/%s/forwarding"] = "1"
	}
	if down {
		settings["ipv6/conf/%s/addr_gen_mode"] = "1" // no link-local address, and none of its chatter
	}
	return settings
}

// Usable reports whether a link is up and holds these addresses, as routes through it need.
func (l Links) Usable(index int, addrs []netip.Addr) bool {
	link, err := l.LinkByIndex(index)
	if err != nil || link.Attrs().Flags&net.FlagUp == 0 {
		return false
	}
	missing, _, err := l.compareAddresses(link, addrs)
	return err == nil && len(missing) == 0
}

func (l Links) setAddresses(link netlink.Link, want []netip.Addr) (changed bool, err error) {
	missing, extra, err := l.compareAddresses(link, want)
	if err != nil {
		return false, err
	}
	for _, a := range extra {
		if err := l.AddrDel(link, &a); err != nil {
			return true, err
		}
	}
	for _, a := range missing {
		addr := &netlink.Addr{IPNet: netipx.AddrIPNet(a), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}
		if err := l.AddrReplace(link, addr); err != nil {
			return true, err
		}
	}
	return len(missing)+len(extra) > 0, nil
}

func (l Links) compareAddresses(
	link netlink.Link, want []netip.Addr,
) (missing []netip.Addr, extra []netlink.Addr, err error) {
	have, err := nlsock.Retry(func() ([]netlink.Addr, error) { return l.AddrList(link, netlink.FAMILY_ALL) })
	missing = slices.Clone(want)
	for _, a := range have {
		p, _ := netipx.FromStdIPNet(a.IPNet)
		if i := slices.Index(missing, p.Addr()); i >= 0 && p.IsSingleIP() {
			missing = slices.Delete(missing, i, i+1)
		} else if !p.Addr().IsLinkLocalUnicast() {
			extra = append(extra, a)
		}
	}
	return missing, extra, err
}
