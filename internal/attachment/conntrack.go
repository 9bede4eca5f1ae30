package attachment

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/netconf"
)

func forgetFlows(stale func(conntrack.Flow) bool) error {
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	if err := table.Delete(stale); err != nil {
		return fmt.Errorf("removing stale connections of a hostPort: %w", err)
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
	return forgetFlows(func(flow conntrack.Flow) bool {
		to := flow.Original.Dest.Addr()
		mapped := func(at netip.Addr) bool {
			return ports[port{flow.Protocol, netip.AddrPortFrom(at, flow.Original.Dest.Port())}]
		}
		return (mapped(to) || mapped(unspecified(to))) && (to.IsLoopback() || slices.Contains(local, to))
	})
}

// dropFlows keeps a removed pod's clients from reaching the next holder of its address.
func dropFlows(r *Record) error {
	return forgetFlows(func(flow conntrack.Flow) bool {
		return slices.Contains(r.Addrs, flow.Reply.Source.Addr())
	})
}
