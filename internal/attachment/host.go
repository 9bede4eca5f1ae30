package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
)

// addrGenNone keeps the kernel from making a link-local address, which it
// would spend a second on checking for duplicates.
const addrGenNone = 1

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

// createVeth returns the node's end, up. The pod's is down.
func (s *session) createVeth(r *Record, pod *namespace, mtu int) (netlink.Link, error) {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.HardwareAddr, veth.Flags = r.HostLink, r.HostMAC(), net.FlagUp
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = r.IfName, r.PodMAC(), netlink.NsFd(pod.fd)
	// By default the kernel sets up a queue for each CPU, and uses one.
	veth.MTU, veth.NumTxQueues, veth.NumRxQueues = mtu, 1, 1
	if err := s.host.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("creating the veth %s: %w", r.HostLink, err)
	}
	_ = s.host.LinkSetIP6AddrGenMode(veth, addrGenNone) // fails where there is no IPv6
	return veth, nil
}

// addAddr gives a link an address that is usable at once and brings no route.
func addAddr(h *netlink.Handle, link netlink.Link, addr netip.Addr, enableIPv6 func() error) error {
	a := &netlink.Addr{IPNet: ips.IPNet(ips.Single(addr))}
	if addr.Is6() {
		a.Flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	}
	err := h.AddrAdd(link, a)
	if errors.Is(err, unix.EACCES) && addr.Is6() {
		if err = enableIPv6(); err == nil {
			err = h.AddrAdd(link, a)
		}
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding %s to %s: %w", addr, link.Attrs().Name, err)
	}
	return nil
}

func (s *session) addHostAddr(link netlink.Link, addr netip.Addr) error {
	return addAddr(s.host, link, addr, func() error {
		return setSysctl("0", s.SysctlDir, "ipv6/conf", link.Attrs().Name, "disable_ipv6")
	})
}

func hostRoute(link netlink.Link, addr netip.Addr) *netlink.Route {
	return &netlink.Route{
		LinkIndex: link.Attrs().Index, Dst: ips.IPNet(ips.Single(addr)),
		Scope: netlink.SCOPE_LINK, Protocol: owned.Protocol,
	}
}

// needsLocalnet says whether a hostPort may be reached at 127.0.0.1.
func (r *Record) needsLocalnet() bool {
	return slices.ContainsFunc(r.Addrs, netip.Addr.Is4) && slices.ContainsFunc(r.HostPorts, func(p netconf.HostPort) bool {
		return !p.HostIP.IsValid() || p.HostIP.Is4() && (p.HostIP.IsUnspecified() || p.HostIP.IsLoopback())
	})
}

func (s *session) allowLocalnet(r *Record) error {
	return setSysctl("1", s.SysctlDir, "ipv4/conf", r.HostLink, "route_localnet")
}

// A fault is a way in which the node's side of an attachment differs from its record.
type fault struct {
	what string
	mend func() error
}

// faults is the whole of what CHECK reports and Repair mends on the node's side.
func (s *session) faults(r *Record, k *kernel) ([]fault, error) {
	link := k.links[r.HostLink]
	attrs := link.Attrs()
	var faults []fault
	found := func(what string, mend func() error) { faults = append(faults, fault{what, mend}) }

	if attrs.Name != r.HostLink {
		found("it was renamed to "+attrs.Name, func() error { return s.rename(link, r.HostLink) })
		return faults, nil // which may take it down: the next look finds the rest
	}
	if !bytes.Equal(attrs.HardwareAddr, r.HostMAC()) {
		found("its MAC was changed", func() error { return s.host.LinkSetHardwareAddr(link, r.HostMAC()) })
	}
	if !isUp(link) {
		found("it is down", func() error { return s.host.LinkSetUp(link) })
	}
	if attrs.Alias != r.alias() {
		found("its alias is wrong", func() error { return s.host.LinkSetAlias(link, r.alias()) })
	}
	for _, addr := range without(r.hostAddrs(), k.addrs[attrs.Index]) {
		found("it lacks the address "+addr.String(), func() error { return s.addHostAddr(link, addr) })
	}
	for _, addr := range without(r.Addrs, k.routes[attrs.Index]) {
		found("the route to "+addr.String()+" is missing", func() error { return s.host.RouteReplace(hostRoute(link, addr)) })
	}
	for _, addr := range without(k.routes[attrs.Index], r.Addrs) {
		found("it has a stray route to "+addr.String(), func() error { return s.host.RouteDel(hostRoute(link, addr)) })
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

func (s *session) rename(link netlink.Link, name string) error {
	err := s.host.LinkSetName(link, name)
	if errors.Is(err, unix.EBUSY) { // before Linux 6.2
		err = errors.Join(s.host.LinkSetDown(link), s.host.LinkSetName(link, name))
	}
	return err
}
