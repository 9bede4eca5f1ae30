package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/owned"
)

// syncAll plans everything, and compares all of it with the kernel.
func (a *agent) syncAll(p *pass) error {
	if err := a.readSelf(p); err != nil {
		return err
	}
	if a.local == nil {
		if err := a.inherit(); err != nil {
			return err
		}
	}
	local := a.in.Local()
	p.planned = p.planned || !reflect.DeepEqual(local, a.local)
	a.local = local
	a.problems.Set("plan", local.Problems...)
	// A refusal has to reach the plugin even if the kernel then fails.
	stateErr := a.writeState(p)
	a.links.Underlay = int32(a.in.Host.Underlay.Index)
	if !a.cfg.Encrypt {
		a.applyTunnel(p)
	}
	a.planPeers()
	// The guards come before the routes that they guard.
	changed, err := a.firewall.Apply(a.firewallNode(), maps.Values(a.peers))
	if a.note(p, changed, "nftables table "+owned.NodeTable); err != nil {
		return err
	}
	var wireguardErr error
	if a.cfg.Encrypt {
		wireguardErr = a.applyWireGuard(p)
	}
	if err := errors.Join(a.applySysctls(p), a.applyRoutes(p), wireguardErr); err != nil {
		return err
	}
	a.bindProbes()
	a.announce()
	if a.synced.IsZero() {
		a.synced = time.Now()
		slog.Info("routes are in place", "ranges", local.Serves, "peers", len(a.peers), "underlay",
			a.in.Host.Underlay.Name, "mtu", local.PodMTU)
	}
	a.queue.add(tidy, tidyAfter)
	return stateErr
}

// readSelf finds this node in the cluster and on the machine. Once the node
// runs, the last good answers stand in for missing ones.
func (a *agent) readSelf(p *pass) error {
	name := a.cfg.NodeName
	switch self := a.in.View.Node(name); {
	case self == nil:
		a.problems.Set("self", problem.New(NodeNotFound, "the cluster has no Node %q; waiting for it. If this node "+
			"has another name, pass it with --node-name", name))
	case len(self.Ranges) == 0:
		a.problems.Set("self", problem.New(NoPodRange, "node %s has no pod range (spec.podCIDRs); waiting for one. "+
			"Start kube-controller-manager with --allocate-node-cidrs=true and --cluster-cidr (kubeadm: "+
			"--pod-network-cidr), or turn on the range allocator of Podway's chart", name))
	default:
		a.problems.Set("self")
		a.in.Self = self
	}
	if a.in.Self == nil {
		return errWaiting
	}
	facts, err := host.Inspect(a.devices.Netlink, a.in.Self, a.cfg.Iface)
	if old := a.in.Host; a.client != nil && old != nil && !a.problems.Has("host") &&
		(err != nil || lost(old.V4, facts.V4) || lost(old.V6, facts.V6)) {
		a.client.Reconnect()
	}
	if a.report("host", NoUnderlay, err); err == nil {
		p.planned = p.planned || !reflect.DeepEqual(facts, a.in.Host)
		a.in.Host = facts
	}
	if a.in.Host == nil {
		return errWaiting
	}
	return nil
}

func lost(was, is netip.Addr) bool { return was.IsValid() && was != is }

// hostDiffers looks at the machine and Podway's links, at a cost that does not
// grow with the cluster, and reports whether the rest has to be looked at too.
func (a *agent) hostDiffers(p *pass) bool {
	facts, err := host.Inspect(a.devices.Netlink, a.in.Self, a.cfg.Iface)
	if err != nil || !reflect.DeepEqual(facts, a.in.Host) || a.problems.Has("host") {
		return true
	}
	before, links := len(p.wrote), a.links
	if a.cfg.Encrypt {
		err = a.applyWireGuardLink(p)
	} else if !a.in.NoTunnel {
		a.applyTunnel(p)
	}
	rule := a.devices.Sysctls.ReversePath(facts.Underlay.Name)
	return errors.Join(err, a.applySysctls(p)) != nil || len(p.wrote) > before || links != a.links ||
		rule != a.reversePath
}

func (a *agent) applyTunnel(p *pass) {
	removed, removeErr := a.devices.Remove(owned.WireGuard)
	a.note(p, removed, "link "+owned.WireGuard)
	index, changed, err := a.devices.ApplyTunnel(a.in.Tunnel(a.local))
	a.note(p, changed, "link "+owned.Tunnel)
	p.planned = p.planned || a.in.NoTunnel != (index == 0)
	a.links.Tunnel, a.in.NoTunnel = index, index == 0
	if err = errors.Join(err, removeErr); err != nil && a.cfg.Mode != plan.ModeDirect {
		a.problems.Set("tunnel", problem.New(TunnelUnavailable, "only peers on the same link can be reached: %v", err))
	} else {
		a.problems.Set("tunnel")
	}
}

func (a *agent) firewallNode() firewall.Node {
	a.reversePath = a.devices.Sysctls.ReversePath(a.in.Host.Underlay.Name)
	node := firewall.Node{
		Ranges: a.local.Serves, ClusterCIDRs: a.in.PodsOnly(a.local), Masquerade: a.cfg.Masquerade,
		Encrypt:  a.cfg.Encrypt,
		Underlay: a.in.Host.Underlay.Name, ReversePath: a.reversePath, TunnelPort: a.cfg.VXLANPort,
	}
	if !a.cfg.Encrypt && !a.in.NoTunnel {
		node.TunnelSource = a.in.Host.TunnelSource
	}
	return node
}

func (a *agent) applySysctls(p *pass) error {
	needs := host.Needs{Underlay: a.in.Host.Underlay.Name, Neighbours: a.onLink}
	for _, r := range a.in.Self.Ranges {
		needs.IPv4, needs.IPv6 = needs.IPv4 || r.Addr().Is4(), needs.IPv6 || r.Addr().Is6()
	}
	changed, err := a.devices.Sysctls.Apply(needs)
	for _, name := range changed {
		a.note(p, true, name)
	}
	return err
}

func (a *agent) applyRoutes(p *pass) error {
	outcome, err := a.kernel.Apply(a.links, func(yield func(route.State) bool) {
		if yield(a.in.LocalRoutes(a.local, a.covers)) {
			for _, peer := range a.peers {
				if !yield(a.in.PeerRoutes(a.local, peer, a.links)) {
					return
				}
			}
		}
	})
	if err != nil {
		return err
	}
	a.noteRoutes(p, outcome)
	// One peer's route must not keep the node from starting, so this is no error.
	if refused := outcome.Refused; len(refused) > 0 {
		first := slices.MinFunc(refused, func(x, y error) int { return strings.Compare(x.Error(), y.Error()) })
		a.report("routes", RouteRefused,
			fmt.Errorf("the kernel refused %d of Podway's routing entries; trying again: %w", len(refused), first))
		a.routeRetry = min(max(2*a.routeRetry, firstRetry), longestRetry)
		a.queue.add(resync, a.routeRetry)
	} else {
		a.report("routes", RouteRefused, nil)
		a.routeRetry = 0
	}
	return nil
}

func (a *agent) noteRoutes(p *pass, outcome route.Outcome) {
	if outcome.Writes > 0 {
		a.counters.Writes += uint64(outcome.Writes - 1)
		a.note(p, true, outcome.First)
	}
}

// inherit learns what an earlier daemon routed and how, so that a restart changes no path.
func (a *agent) inherit() error {
	state, err := a.kernel.Read(0)
	a.inherited = map[netip.Prefix]bool{}
	for _, r := range state.Routes {
		if r.Table == route.MainTable && r.Kind == route.Unicast {
			a.inherited[r.Dst] = int(r.Link) == a.in.Host.Underlay.Index
		}
	}
	return err
}

func (a *agent) announce() {
	if a.publisher == nil {
		return
	}
	announcement := a.local.Announcement
	if a.wireguard != nil {
		announcement.PublicKey = a.wireguard.PublicKey()
	}
	a.publisher.Announce(announcement)
}
