package routing

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// syncAll plans everything, and compares all of it with the kernel.
func (r *router) syncAll(result *reconcile.Result) error {
	r.matches = false
	if err := r.planLocal(result); err != nil {
		return err
	}
	r.tellPlugin(result)
	r.links.Uplink = int32(r.in.Host.Underlay.Index)
	r.applyTunnel(result)
	r.planAllPeers()
	r.publishNetwork()

	// The rules come before the routes that they protect.
	written, err := r.firewall.Apply(r.firewallNode(), slices.Values(r.peers.list))
	result.Note(written, "nftables table "+owned.NodeTable)
	if err != nil {
		return err
	}
	settingsErr := r.applySettings(result)
	if err := r.findWireGuard(); err != nil {
		return err
	}
	routesErr := r.applyRoutes(result)
	if err := errors.Join(settingsErr, routesErr); err != nil {
		return err
	}
	r.faults.probes = fault(ProbesUnavailable, r.probes.bind(&r.in, r.local))
	if r.Node.Publisher != nil {
		r.Node.Publisher.Announce(r.local.Announcement)
	}
	if !r.Routed.IsOpen() {
		r.Routed.Open()
		slog.Info("routes are in place", "ranges", r.local.Serves, "peers", len(r.peers.list),
			"uplink", r.in.Host.Underlay.Name, "mtu", r.local.PodMTU)
	}
	r.matches = len(r.faults.routes) == 0
	return nil
}

func (r *router) planLocal(result *reconcile.Result) error {
	r.findSelf()
	if r.in.Self == nil {
		return errWaiting
	}
	r.inspectHost(result)
	if r.in.Host == nil {
		return errWaiting
	}
	if r.local == nil {
		if err := r.inheritPaths(); err != nil {
			return err
		}
	}
	inUse, err := rangesInUse(r.in.Self)
	if err != nil {
		return err
	}
	if err := r.findInheritedInUse(inUse); err != nil {
		return err
	}
	r.in.InUse = inUse
	if err := r.verifyClaims(); err != nil {
		return err
	}
	if local := r.in.Local(); !reflect.DeepEqual(local, r.local) {
		r.local, result.Planned = local, true
	}
	return nil
}

// tellPlugin comes first, as a refusal has to reach the plugin even if the kernel then fails.
// An error is left to the feature that keeps the plugin's files, which meets it too.
func (r *router) tellPlugin(result *reconcile.Result) {
	written, err := r.Node.State.Update(func(s *nodestate.State) {
		s.Ranges, s.MTU, s.Refusal = r.in.Self.Ranges, r.local.PodMTU, r.local.Refusal
		s.ServiceCIDRs, s.ClusterCIDRs = r.local.ServiceCIDRs, r.local.ClusterCIDRs
		s.Usable = r.local.Usable
		s.Encrypted = r.in.OnlyEncrypted()
	})
	result.Note(written && err == nil, r.Node.State.Path())
}

// findWireGuard waits while the device is being made or repaired, since the kernel would refuse routes through it.
func (r *router) findWireGuard() error {
	if !r.in.UsesWireGuard() {
		return nil
	}
	r.wireGuard = r.WireGuard.Get()
	if r.wireGuard == nil {
		return errWaiting
	}
	if r.wireGuard.Link != 0 && !r.devices.Usable(int(r.wireGuard.Link), r.local.NodeAddrs()) {
		return errWaiting
	}
	r.links.WireGuard = r.wireGuard.Link
	return nil
}

func (r *router) firewallNode() firewall.Node {
	r.reversePath = r.settings.ReversePath(r.in.Host.Underlay.Name)
	node := firewall.Node{
		Ranges: r.local.Sources(), ClusterCIDRs: r.local.PodsOnly, Masquerade: r.masquerade,
		Encrypt:  r.in.OnlyEncrypted(),
		Underlay: r.in.Host.Underlay.Name, ReversePath: r.reversePath, TunnelPort: r.in.VXLANPort,
		Sources: r.in.Host.Sources, TakeOver: r.firewallTakeOver(), Detours: r.usesDetours(),
	}
	if r.links.Tunnel != 0 {
		node.TunnelSource = r.in.Host.TunnelSource
	}
	return node
}

func (r *router) applyRoutes(result *reconcile.Result) error {
	wanted := r.wantedRoutes()
	outcome, err := r.kernel.Apply(r.links, func(yield func(route.State) bool) {
		if !yield(wanted.ofNode(r.peers.covers)) {
			return
		}
		if r.usesDetours() && !yield(wanted.ofDetours()) {
			return
		}
		for _, peer := range r.peers.list {
			if !yield(wanted.ofPeer(peer)) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	noteRoutes(result, outcome)
	// One peer's route must not keep the node from starting, so a refusal is no error.
	r.faults.routes = fault(RouteRefused, refusal(outcome.Refused))
	return nil
}

func refusal(refused []error) error {
	if len(refused) == 0 {
		return nil
	}
	first := slices.MinFunc(refused, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return fmt.Errorf("the kernel refused %d of Podway's routing entries; trying again: %w", len(refused), first)
}

func noteRoutes(result *reconcile.Result, outcome route.Outcome) {
	if outcome.Writes > 0 {
		result.Wrote = append(result.Wrote, outcome.First)
		result.Writes += outcome.Writes
	}
}
