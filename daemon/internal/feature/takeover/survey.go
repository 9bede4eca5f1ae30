package takeover

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/kernel/conntrack"
)

// mostConnections bounds a survey's answer.
const mostConnections = 10000

// Survey looks at a node as the daemon would before it takes over. It changes nothing.
func Survey(network *foreign.Driver, confDir string, self *cluster.Node) (s status.Survey, err error) {
	links, err := device.Open("")
	if err != nil {
		return s, err
	}
	defer links.Close()
	t, err := inspect(network, links, confDir)
	if err != nil {
		return s, err
	}
	for _, obstacle := range t.check(self) {
		s.Obstacles = append(s.Obstacles, obstacle.Error())
	}
	// The daemon goes ahead here, and keeps the network's ForwardChain. But some releases empty that as they stop.
	if err := checkLegacyForward(); err != nil && !t.layout.Routed() {
		s.Obstacles = append(s.Obstacles, err.Error())
	}
	s.PodMTU = t.subnet.MTU
	for _, tunnel := range t.tunnels {
		s.PodMTU = min(cmp.Or(s.PodMTU, tunnel.MTU), tunnel.MTU)
		s.TunnelMTU, s.TunnelPort = s.PodMTU, uint16(tunnel.Port)
	}
	uplink, err := linkWith(links, cmp.Or(self.Underlay(false), self.Underlay(true)))
	if err != nil {
		return s, err
	}
	if uplink != nil {
		s.UplinkMTU = uplink.Attrs().MTU
	}
	s.PodMTU = max(s.PodMTU, t.podMTU)
	policyChains, err := chainsOf(network.Policy)
	if err != nil {
		return s, err
	}
	s.Enforces = len(policyChains) > 0
	return s, surveyConnections(&s, slices.Concat(self.Ranges, self.InheritedRanges()))
}

func surveyConnections(s *status.Survey, ranges []netip.Prefix) error {
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	isPod := func(a netip.Addr) bool {
		return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(a) })
	}
	seen := map[status.Connection]bool{}
	return table.EachPinnable(func(flow conntrack.Flow, pinnable bool) {
		c := status.Connection{Protocol: flow.Protocol, From: flow.Original.Source.Addr(), To: flow.Reply.Source}
		isPing := flow.Protocol == unix.IPPROTO_ICMP || flow.Protocol == unix.IPPROTO_ICMPV6
		// A connection that leaves the cluster keeps its link.
		changesLink := isPod(c.To.Addr()) || isPod(flow.Reply.Dest.Addr())
		if isPing || seen[c] || !changesLink && !isPod(c.From) {
			return
		}
		if len(seen) == mostConnections {
			s.Truncated = true
			return
		}
		seen[c] = true
		s.Connections = append(s.Connections, c)
		if changesLink && flow.SourceTranslated() && !pinnable {
			s.Lost = append(s.Lost, c)
		}
	})
}
