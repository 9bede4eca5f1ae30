package flannel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// quietTime is how long flannel's tunnels must have been idle before they go. A peer may not have heard yet that
// the last node has moved.
const quietTime = 3 * time.Second

// peersPart keeps flannel's tunnels and annotations while any node runs flannel, and then removes what flannel left.
type peersPart struct {
	node    *feature.Node
	links   device.Links
	records *recordFile

	nodes *cluster.List[*cluster.Node]
	// learnt says that the cluster was asked for flannel's settings.
	learnt bool
	// packets had passed the tunnels at the time quietSince, which is zero while a node runs flannel.
	packets    uint64
	quietSince time.Time
	// swept says that this daemon has looked for what flannel left.
	swept bool
}

// Sync always tells routing how things stand, so that a fault here costs only flannel's peers.
func (p *peersPart) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	nodes := p.node.Nodes.Get()
	if nodes == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	if nodes.Find(p.node.NodeName) == nil {
		if p.node.TakeOver.Flannel.Get() == nil {
			p.node.TakeOver.Flannel.Set(&plan.Flannel{}) // for routing to say that the Node is missing
		}
		return reconcile.Result{Waiting: true}, nil
	}
	result := reconcile.Result{Planned: nodes != p.nodes}
	p.nodes = nodes
	self := nodes.Find(p.node.NodeName)
	var now plan.Flannel
	var err error
	if flannel.Remains(*nodes) {
		p.quietSince, p.swept = time.Time{}, false
		now, err = p.open(ctx, self, &result)
	} else {
		err = p.finish(&result)
	}
	r, legacy := p.records.get(), legacyLeftovers()
	now.Masquerades = p.records.exists() && (!r.Finished || legacy.has(masqueradeChain))
	// Routes go silently with a link that was down.
	last := p.node.TakeOver.Flannel.Get()
	if last == nil || *last != now || slices.Contains(result.Wrote, tunnelsWritten) {
		p.node.TakeOver.Flannel.Set(&now)
	}
	if r.Own != nil {
		r.Settings.Open = now.Open
		p.node.Publisher.SetFlannel(&r.Settings)
	}
	if now.Open && (self.Flannel == nil || *self.Flannel != *r.Own) {
		err = errors.Join(err, p.annotate(ctx, r.Own, &result))
	}
	p.reportLegacy(&result, r, legacy)
	return result, err
}

const tunnelsWritten = "flannel's tunnel"

func (p *peersPart) open(ctx context.Context, self *cluster.Node, result *reconcile.Result) (plan.Flannel, error) {
	nodes := *p.nodes
	for _, n := range nodes {
		if err := cluster.CheckFlannelBackend(n); err != nil {
			result.Problems = append(result.Problems, problem.Problem{
				Kind: PeerNotServed, Message: err.Error(), Peer: n.Name,
			})
		}
	}
	if len(self.Ranges) == 0 {
		return plan.Flannel{}, nil
	}
	if err := learn(ctx, p.node.API, p.links, p.records, self, nodes, !p.learnt); err != nil {
		return plan.Flannel{}, err
	}
	p.learnt = true
	return openTunnels(p.links, p.records.get(), self, nodes, result)
}

// learn completes the record from the cluster, for a node that never ran flannel or has lost its state.
func learn(ctx context.Context, api *kube.Client, links device.Links, records *recordFile, self *cluster.Node,
	nodes []*cluster.Node, askConfigMap bool,
) error {
	r := records.get()
	own := cmp.Or(r.Own, self.Flannel, flannel.Join(self, nodes))
	if own == nil || !own.Supported() {
		return nil
	}
	others, found := flannel.Announced(nodes)
	if !found && askConfigMap {
		others, _ = flannel.ParseNetConf(api.FlannelNetConf(ctx)) // without it, flannel's defaults hold
	}
	own, sources := new(*own), r.Sources
	for _, v6 := range []bool{false, true} {
		end := own.End(v6)
		source := cmp.Or(cluster.OfFamily(sources, v6), end.Public)
		if !source.IsValid() || source == self.Underlay(v6) || !self.Underlay(v6).IsValid() {
			continue
		}
		holder, err := linkWith(links, source)
		if err != nil {
			return err
		}
		if holder == nil && source == end.Public { // the node has another address since
			end.Public = self.Underlay(v6)
			sources = slices.DeleteFunc(slices.Clone(sources), func(a netip.Addr) bool { return a == source })
		}
	}
	return records.update(func(r *record) {
		r.Node, r.Own, r.Sources, r.Finished = self.Name, own, sources, false
		if len(r.Settings.Networks) == 0 {
			r.Settings.Networks, r.Settings.Masquerade = others.Networks, others.Masquerade
		}
		r.Settings.Port = cmp.Or(r.Settings.Port, others.Port)
		r.Settings.DirectRouting = r.Settings.DirectRouting || others.DirectRouting
	})
}

func openTunnels(
	links device.Links, r record, self *cluster.Node, nodes []*cluster.Node, result *reconcile.Result,
) (now plan.Flannel, err error) {
	if r.Own == nil {
		return now, nil
	}
	now = plan.Flannel{Open: true, DirectRouting: r.Settings.DirectRouting}
	for _, t := range r.tunnels(self) {
		index, written, err := t.apply(links)
		result.Note(written, tunnelsWritten)
		if err != nil {
			return plan.Flannel{}, err
		}
		if t.v6() {
			now.Tunnel6 = int32(index)
		} else {
			now.Tunnel4 = int32(index)
		}
		writes, err := applyEntries(int32(index), flannel.Peers(self.Name, nodes, t.v6()))
		result.Note(writes > 0, "the entries of "+t.name())
		result.Report(PeerNotServed, err)
	}
	return now, nil
}

func (p *peersPart) annotate(ctx context.Context, own *cluster.Flannel, result *reconcile.Result) error {
	if err := p.node.API.Annotate(ctx, p.node.NodeName, own.Annotations()); err != nil {
		return fmt.Errorf("flannel's nodes cannot find this one (the chart's value takeOver grants the right): %w", err)
	}
	result.Note(true, "flannel's annotations")
	return nil
}

// finish keeps the annotations, since a node that returns to flannel finds its peers by them.
func (p *peersPart) finish(result *reconcile.Result) error {
	r := p.records.get()
	if !p.records.exists() || p.swept {
		return nil
	}
	result.Planned = true
	if !r.Finished && !p.quiet(r.Own) {
		result.Again = slowPoll
		return nil
	}
	tunnels, err := removeTunnels(r.Own)
	if err != nil {
		return err
	}
	routes, routesErr := removeRoutes(p.links, r.Settings.Networks)
	rules, rulesErr := removeRules()
	ports, portsErr := removeStaleHostPorts(r.Layout)
	if err := errors.Join(routesErr, rulesErr, portsErr); err != nil {
		return err
	}
	if len(tunnels) > 0 || routes || rules || ports {
		result.Note(true, "what flannel left")
		slog.Info("no node runs flannel any more, so its links, routes and rules are removed")
	}
	err = p.records.update(func(r *record) { r.Finished = true })
	p.swept = err == nil
	return err
}

// quiet reports whether the pods have left the bridge, and no packet has passed the tunnels for a while.
func (p *peersPart) quiet(own *cluster.Flannel) bool {
	var packets uint64
	for _, name := range tunnelNames(own) {
		if link, _ := p.links.Find(name); link != nil && link.Attrs().Statistics != nil {
			packets += link.Attrs().Statistics.RxPackets
		}
	}
	if packets != p.packets || p.quietSince.IsZero() || !p.node.Routed.IsOpen() || len(p.records.get().Waiting) > 0 {
		p.packets, p.quietSince = packets, time.Now()
	}
	return time.Since(p.quietSince) >= quietTime
}

// removeRoutes removes the routes of host-gw to nodes that left while no flanneld ran. Podway's replaced the others.
func removeRoutes(links device.Links, networks []netip.Prefix) (changed bool, err error) {
	routes, err := nlsock.Retry(func() ([]netlink.Route, error) { return links.RouteList(nil, netlink.FAMILY_ALL) })
	for _, route := range routes {
		if route.Protocol != unix.RTPROT_BOOT || route.Dst == nil || route.Gw == nil {
			continue
		}
		to := ips.Prefix(route.Dst)
		if slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Bits() < to.Bits() && n.Overlaps(to) }) {
			changed, err = true, errors.Join(err, links.RouteDel(&route))
		}
	}
	return changed, err
}

func (p *peersPart) reportLegacy(result *reconcile.Result, r record, legacy leftovers) {
	if len(legacy) == 0 || !p.records.exists() {
		return
	}
	result.Again = cmp.Or(result.Again, legacyPoll)
	if p.node.TakeOver.Enforce != nil {
		result.Problems = append(result.Problems, legacy.problem(
			"the chains of k3s's policy controller, which go on enforcing policies as they were",
			policyControllerChains...)...)
	}
	if r.Finished {
		result.Problems = append(result.Problems, legacy.problem(
			"flannel's chains. Podway overrides them, so they do no harm",
			masqueradeChain, forwardChain, hostPortChains)...)
	}
}
