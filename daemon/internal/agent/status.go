package agent

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/version"
)

func (a *agent) status() status.Node {
	policy, _ := a.enforcer.Status() // without drop counters after an error
	a.mu.Lock()
	defer a.mu.Unlock()
	fast := a.fastPath.status
	s := status.Node{
		Name: a.cfg.NodeName, Version: version.String(), Ready: a.ready.Load(), Mode: a.cfg.Mode,
		VXLANPort:  a.cfg.VXLANPort,
		Masquerade: a.cfg.Masquerade.Enabled, NoMasquerade: a.cfg.Masquerade.Except, Encryption: a.encryption(),
		FastPath:       status.FastPath{State: fast.State, Reason: fast.Reason, Pods: fast.Pods},
		PolicyEnforced: a.cfg.NetworkPolicy, Policy: policy,
		Ranges: []status.Range{}, Services: []cluster.ServiceRange{}, Peers: map[plan.Path]int{},
		Counters: a.counters, Problems: a.problems.All(),
	}
	if a.local == nil {
		return s
	}
	h := a.in.Host
	s.Underlay = status.Underlay{
		Link: h.Underlay.Name, MTU: h.MTU,
		Addresses: slices.DeleteFunc([]netip.Addr{h.V4, h.V6}, func(addr netip.Addr) bool { return !addr.IsValid() }),
	}
	s.MTU, s.Refusal, s.Services = a.local.PodMTU, a.local.Refusal, append(s.Services, a.in.ServiceRanges()...)
	s.NoMasquerade = slices.Concat(s.NoMasquerade, a.in.PodsOnly(a.local))
	for _, r := range a.in.Self.Ranges {
		usage, _ := a.store.Usage(owned.Network, r) // a store that cannot be read is a problem already
		s.Ranges = append(s.Ranges, status.Range{
			Range: r, Served: slices.Contains(a.local.Serves, r), Used: usage.Used, Free: usage.Free,
		})
	}
	for _, peer := range a.peers {
		if len(peer.Ranges) > 0 {
			s.Peers[peerRange(peer.Ranges[0]).Path]++
		}
	}
	return s
}

func peerRange(r plan.Range) status.PeerRange {
	if !r.Routed {
		r.Reason = plan.RangeTaken
	}
	return status.PeerRange{Range: r.Prefix, Routed: r.Routed, Path: r.Reason.Path(), Reason: r.Reason.String()}
}

func (a *agent) peerStatus(only []string) []status.Peer {
	a.mu.Lock()
	defer a.mu.Unlock()
	var handshakes map[string]time.Time
	if a.wireguard != nil {
		handshakes = a.wireguard.Handshakes()
	}
	peers := make([]status.Peer, 0, len(a.peers))
	for _, name := range slices.Sorted(maps.Keys(a.peers)) {
		if len(only) > 0 && !slices.Contains(only, name) {
			continue
		}
		peer := a.peers[name]
		s := status.Peer{
			Name: name, Announced: peer.Node.Announced, Endpoint: peer.Endpoint,
			LastHandshake: handshakes[peer.PublicKey()],
			Ranges:        []status.PeerRange{}, Addresses: append([]netip.Addr{}, peer.Addresses...),
		}
		for _, r := range peer.Ranges {
			s.Ranges = append(s.Ranges, peerRange(r))
		}
		peers = append(peers, s)
	}
	return peers
}
