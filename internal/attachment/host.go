package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/netconf"
)

// solicitor is the source of the node's neighbour solicitations. The node looks
// a pod's MAC up like any other, since a later plugin in the chain may change it.
var solicitor = netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 15: 1})

// hostAddrs returns the addresses of the host link.
func (r *Record) hostAddrs() []netip.Addr {
	addrs := slices.Clone(r.Gateways)
	if r.hasIPv6() {
		addrs = append(addrs, solicitor)
	}
	return without(addrs, nil)
}

// createVeth returns the node's end. Both are down: to look up a link that is
// up without a carrier makes the kernel stop its queue, and wait for that.
func (s *session) createVeth(r *Record, pod *namespace, mtu int) (*rtnl.Link, error) {
	nodeEnd := rtnl.Link{Name: r.HostLink, MAC: r.HostMAC(), MTU: mtu}
	podEnd := rtnl.Link{Name: r.IfName, MAC: r.PodMAC(), MTU: mtu}
	if err := s.host.AddVeth(nodeEnd, podEnd, int(pod.fd)); err != nil {
		return nil, fmt.Errorf("creating the veth %s: %w", r.HostLink, err)
	}
	veth, err := s.host.Link(r.HostLink)
	if err == nil {
		_ = s.host.SkipLinkLocal(veth)
	}
	return veth, err
}

// addAddr succeeds if the link has the address already.
func addAddr(conn rtnl.Conn, link *rtnl.Link, addr netip.Addr, enableIPv6 func() error) error {
	err := conn.AddAddr(link, addr)
	if errors.Is(err, unix.EACCES) && addr.Is6() {
		if err := enableIPv6(); err != nil {
			return fmt.Errorf("turning IPv6 on for %s: %w", link.Name, err)
		}
		err = conn.AddAddr(link, addr)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding %s to %s: %w", addr, link.Name, err)
	}
	return nil
}

func (s *session) addHostAddr(link *rtnl.Link, addr netip.Addr) error {
	return addAddr(s.host, link, addr, func() error {
		return setSysctl("0", s.SysctlDir, "ipv6/conf", link.Name, "disable_ipv6")
	})
}

func hostRoute(link *rtnl.Link, addr netip.Addr) rtnl.Route {
	return rtnl.Route{
		Kind: rtnl.Unicast, Table: unix.RT_TABLE_MAIN, Link: link.Index, Dst: ips.Single(addr),
		Scope: unix.RT_SCOPE_LINK,
	}
}

// needsLocalnet says whether a hostPort may be reached at 127.0.0.1.
func (r *Record) needsLocalnet() bool {
	return slices.ContainsFunc(r.Addrs, netip.Addr.Is4) &&
		slices.ContainsFunc(r.HostPorts, func(p netconf.HostPort) bool {
			return !p.HostIP.IsValid() || p.HostIP.Is4() && (p.HostIP.IsUnspecified() || p.HostIP.IsLoopback())
		})
}

func (s *session) allowLocalnet(r *Record) error {
	return setSysctl("1", s.SysctlDir, "ipv4/conf", r.HostLink, "route_localnet")
}

// A fault is a way in which the node's side of an attachment differs from its record.
type fault struct {
	what string
	fix  func() error
}

// faults is the whole of what CHECK reports and Repair restores on the node's side.
func (s *session) faults(r *Record, k *kernel) ([]fault, error) {
	link := k.links[r.HostLink]
	var faults []fault
	found := func(what string, fix func() error) { faults = append(faults, fault{what, fix}) }

	if link.Name != r.HostLink {
		found("it was renamed to "+link.Name, func() error { return s.rename(link, r.HostLink) })
		return faults, nil // which may take it down: the next look finds the rest
	}
	if !bytes.Equal(link.MAC, r.HostMAC()) {
		found("its MAC was changed", func() error { return s.host.SetMAC(link, r.HostMAC()) })
	}
	if !link.Up {
		found("it is down", func() error { return s.host.SetUp(link) })
	}
	if link.Alias != r.alias() {
		found("its alias is wrong", func() error { return s.host.SetAlias(link, r.alias()) })
	}
	for _, addr := range without(r.hostAddrs(), k.addrs[link.Index]) {
		found("it lacks the address "+addr.String(), func() error { return s.addHostAddr(link, addr) })
	}
	for _, addr := range without(r.Addrs, k.routes[link.Index]) {
		found("the route to "+addr.String()+" is missing", func() error {
			return s.host.Route(rtnl.Replace, hostRoute(link, addr))
		})
	}
	for _, addr := range without(k.routes[link.Index], r.Addrs) {
		found("it has a stray route to "+addr.String(), func() error {
			return s.host.Route(rtnl.Delete, hostRoute(link, addr))
		})
	}
	if r.needsLocalnet() && sysctlIs("0", s.SysctlDir, "ipv4/conf", r.HostLink, "route_localnet") {
		found("route_localnet is off", func() error { return s.allowLocalnet(r) })
	}
	if r.Bandwidth.IsZero() {
		return faults, nil
	}
	intact, err := s.isShaped(r, k)
	if err == nil && !intact {
		found("its bandwidth limit is not in force", func() error { return s.shape(r, link) })
	}
	return faults, err
}

func (s *session) rename(link *rtnl.Link, name string) error {
	err := s.host.SetName(link, name)
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Before Linux 6.2, only a link that is down can be renamed.
	if err := s.host.SetDown(link); err != nil {
		return err
	}
	return s.host.SetName(link, name)
}
