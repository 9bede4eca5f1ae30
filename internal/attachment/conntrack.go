package attachment

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
)

type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

func forgetFlows(addrs []netip.Addr, stale flowFilter) error {
	for family, has := range map[netlink.InetFamily]func(netip.Addr) bool{
		unix.AF_INET: netip.Addr.Is4, unix.AF_INET6: netip.Addr.Is6,
	} {
		if !slices.ContainsFunc(addrs, has) {
			continue
		}
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, stale)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("removing stale connections of a hostPort: %w", err)
		}
	}
	return nil
}

// claimFlows makes senders that keep their port reach a new pod. Their entry
// leads to an earlier pod, or to the node, for as long as they keep sending.
func (s *session) claimFlows(r *Record) error {
	type port struct {
		protocol uint8
		at       netip.AddrPort
	}
	ports := map[port]bool{}
	for l := range r.ports() {
		if l.protocol != netconf.TCP {
			ports[port{l.protocol.Number(), l.at}] = true
		}
	}
	if len(ports) == 0 {
		return nil
	}
	byLink, err := s.host.Addrs()
	if err != nil {
		return err
	}
	local := slices.Concat(slices.Collect(maps.Values(byLink))...)
	return forgetFlows(r.Addrs, func(flow *netlink.ConntrackFlow) bool {
		to := ips.Addr(flow.Forward.DstIP)
		mapped := func(at netip.Addr) bool {
			return ports[port{flow.Forward.Protocol, netip.AddrPortFrom(at, flow.Forward.DstPort)}]
		}
		return (mapped(to) || mapped(unspecified(to))) && (to.IsLoopback() || slices.Contains(local, to))
	})
}

// dropFlows keeps a removed pod's clients from reaching the next holder of its address.
func dropFlows(r *Record) error {
	return forgetFlows(r.Addrs, func(flow *netlink.ConntrackFlow) bool {
		return slices.Contains(r.Addrs, ips.Addr(flow.Reverse.SrcIP))
	})
}
