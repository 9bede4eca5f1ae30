package routing

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/routing/settings"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
)

// findSelf finds this node in the cluster. Once the node runs, the last good answer stands in for a missing one.
func (r *router) findSelf() {
	name := r.Node.NodeName
	switch self := r.in.View.Node(name); {
	case self == nil:
		r.faults.self = []problem.Problem{problem.New(NodeNotFound,
			"the cluster has no Node %q; waiting for it. If this node has another name, pass it with --node-name",
			name)}
	case len(self.Ranges) == 0:
		r.faults.self = []problem.Problem{problem.New(NoPodRange,
			"node %s has no pod range (spec.podCIDRs); waiting for one. Start kube-controller-manager with "+
				"--allocate-node-cidrs=true and --cluster-cidr (kubeadm: --pod-network-cidr), "+
				"or turn on the range allocator of Podway's chart", name)}
	default:
		r.faults.self = nil
		r.in.Self = self
	}
}

// inspectHost finds this node on the machine. Here too the last good answer stands in for a missing one.
func (r *router) inspectHost(result *reconcile.Result) {
	facts, err := r.readHost()
	hadAddress := r.in.Host != nil && len(r.faults.host) == 0
	if r.Node.API != nil && hadAddress && (err != nil || lostAddress(r.in.Host, facts)) {
		r.Node.API.Reconnect()
	}
	r.faults.host = fault(NoUplink, err)
	if err == nil && !reflect.DeepEqual(facts, r.in.Host) {
		r.in.Host, result.Planned = facts, true
	}
}

func (r *router) readHost() (*machine.Facts, error) {
	return host.Inspect(r.devices.Handle, host.Question{
		Self: r.in.Self, Uplinks: r.uplinks, WithRoutes: r.in.Mode == plan.ModeDirect,
	})
}

func lostAddress(was, is *machine.Facts) bool {
	return was.V4.IsValid() && was.V4 != is.V4 || was.V6.IsValid() && was.V6 != is.V6
}

// syncHost looks at the machine, and repairs the tunnel and the settings, at a cost that
// does not grow with the cluster. It reports whether the rest has to be looked at too.
func (r *router) syncHost(result *reconcile.Result) (differs bool) {
	facts, err := r.readHost()
	if err != nil || len(r.faults.host) > 0 || !reflect.DeepEqual(facts, r.in.Host) {
		return true
	}
	writes, links := result.Writes, r.links
	r.applyTunnel(result)
	reversePath := r.settings.ReversePath(facts.Underlay.Name)
	err = r.applySettings(result)
	return err != nil || result.Writes > writes || links != r.links || reversePath != r.reversePath
}

// applyTunnel makes the tunnel in every mode, since a peer may choose it. Only full encryption does without.
func (r *router) applyTunnel(result *reconcile.Result) {
	var index int32
	var written bool
	var err error
	if r.in.OnlyEncrypted() {
		written, err = r.devices.Remove(owned.Tunnel)
	} else {
		want := tunnel{
			source: r.in.Host.TunnelSource, port: r.in.VXLANPort, mac: plan.TunnelMAC(r.in.Self.Ranges[0]),
			mtu: r.local.OverlayMTU, addrs: r.local.NodeAddrs(),
		}
		index, written, err = want.apply(r.devices)
	}
	result.Note(written, "link "+owned.Tunnel)
	if r.in.NoTunnel != (index == 0) {
		result.Planned = true
	}
	r.links.Tunnel, r.in.NoTunnel = index, index == 0
	r.faults.tunnel = nil
	if err != nil && r.in.Mode != plan.ModeDirect {
		r.faults.tunnel = fault(TunnelUnavailable, fmt.Errorf("only peers on the same link can be reached: %w", err))
	}
}

func (r *router) applySettings(result *reconcile.Result) error {
	_, v4 := plan.RangeOfFamily(r.in.Self.Ranges, false)
	_, v6 := plan.RangeOfFamily(r.in.Self.Ranges, true)
	changed, err := r.settings.Apply(settings.Needs{
		IPv4: v4, IPv6: v6, Uplink: r.in.Host.Underlay.Name, Neighbours: r.peers.neighbours,
		Detours: r.usesDetours(),
	})
	for _, name := range changed {
		result.Note(true, name)
	}
	return err
}

// rangesInUse returns the node's ranges in which pods run, or may be starting since they were announced.
func rangesInUse(self *cluster.Node) (plan.Ranges, error) {
	inUse := plan.Ranges{}
	var unannounced []netip.Prefix
	for _, r := range self.Ranges {
		if self.Announcement != nil && slices.Contains(self.Announcement.Ranges, r) {
			inUse[r] = true
		} else {
			unannounced = append(unannounced, r)
		}
	}
	if len(unannounced) == 0 {
		return inUse, nil
	}
	pods, err := attachment.Running()
	if err != nil {
		return nil, fmt.Errorf("listing the running pods: %w", err)
	}
	for _, r := range unannounced {
		inUse[r] = slices.ContainsFunc(pods, func(pod attachment.Record) bool {
			return slices.ContainsFunc(pod.Addrs, r.Contains)
		})
	}
	return inUse, nil
}
