package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/ips"
)

// quietTime is how long the network's tunnels must have been idle before they go. A peer may not have heard yet
// that the last node has moved.
const quietTime = 3 * time.Second

// peersPart keeps the network's tunnels and annotations while any node runs it, and then removes what it left.
type peersPart struct {
	*Feature
	links device.Links

	nodes *cluster.List[*cluster.Node]
	// learnt says that the cluster was asked for the network's settings.
	learnt bool
	// packets had passed the tunnels at the time quietSince, which is zero while a node runs the network.
	packets    uint64
	quietSince time.Time
	// swept says that this daemon has looked for what the network left.
	swept bool
	// routesRetired says that it has removed the routes that would win over Podway's.
	routesRetired bool
}

// Sync always tells routing how things stand, so that a fault here costs only the network's peers.
func (p *peersPart) Sync(ctx context.Context, full bool) (reconcile.Result, error) {
	nodes := p.Nodes.Get()
	if nodes == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	if nodes.Find(p.Node.NodeName) == nil {
		if p.TakeOver.Foreign.Get() == nil {
			p.TakeOver.Foreign.Set(&plan.Foreign{}) // for routing to say that the Node is missing
		}
		return reconcile.Result{Waiting: true}, nil
	}
	result := reconcile.Result{Planned: nodes != p.nodes}
	p.nodes = nodes
	self := nodes.Find(p.Node.NodeName)
	var now plan.Foreign
	var err error
	if foreign.Remains(*nodes) {
		p.quietSince, p.swept = time.Time{}, false
		now, err = p.open(ctx, self, &result)
	} else {
		p.swept = p.swept && !full // a daemon that was still running may have written its rules again
		err = p.finish(&result)
	}
	err = errors.Join(err, p.retireRoutes(&result))
	now.SharesAddresses = p.sharesAddresses()
	r := p.records.get()
	now.Masquerades = p.records.exists() && !p.swept
	// Routes go silently with a link that was down.
	last := p.TakeOver.Foreign.Get()
	if last == nil || *last != now || slices.Contains(result.Wrote, tunnelsWritten) {
		p.TakeOver.Foreign.Set(&now)
	}
	if r.Own != nil {
		r.Settings.Open, r.Settings.Readdressed = now.Open, readdressed(r, self)
		p.Node.Publisher.SetForeign(&r.Settings)
	}
	if now.Open && p.network.Annotations != nil && (self.Foreign == nil || *self.Foreign != *r.Own) {
		err = errors.Join(err, p.annotate(ctx, r.Own, &result))
	}
	return result, err
}

// readdressed returns the addresses that the controller has yet to write into the node's annotations.
func readdressed(r record, self *cluster.Node) (addrs []netip.Addr) {
	if r.network.Annotations != nil || self.Foreign == nil {
		return nil
	}
	for _, v6 := range []bool{false, true} {
		if public := r.Own.End(v6).Public; public.IsValid() && public != self.Foreign.End(v6).Public {
			addrs = append(addrs, public)
		}
	}
	return addrs
}

const tunnelsWritten = "the other network's tunnel"

func (p *peersPart) open(ctx context.Context, self *cluster.Node, result *reconcile.Result) (plan.Foreign, error) {
	nodes := *p.nodes
	for _, n := range nodes {
		if err := p.network.CheckBackends(n); err != nil {
			result.Problems = append(result.Problems, problem.Problem{
				Kind: p.network.PeerUnreachable, Message: err.Error(), Peer: n.Name,
			})
		}
	}
	if len(self.Ranges) == 0 {
		return plan.Foreign{}, nil
	}
	if err := learn(ctx, p.Node.API, p.links, p.records, self, nodes, !p.learnt); err != nil {
		return plan.Foreign{}, err
	}
	p.learnt = true
	return openTunnels(p.links, p.records.get(), self, nodes, result)
}

// learn completes the record from the cluster, for a node that never ran the network or has lost its state.
func learn(ctx context.Context, api *kube.Client, links device.Links, records *recordFile, self *cluster.Node,
	nodes []*cluster.Node, askAPI bool,
) error {
	r := records.get()
	own := cmp.Or(r.Own, self.Foreign, foreign.Join(self, nodes))
	if r.network.Annotations == nil {
		own = self.Foreign
	}
	if own == nil || !own.Supported() {
		return nil
	}
	others, found := foreign.Announced(nodes)
	if self.Inherited != nil {
		others = self.Inherited.Settings
	} else if !found && askAPI && r.network.ReadSettings != nil {
		others = r.network.ReadSettings(ctx, api.GetJSON) // without any, the network's defaults hold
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
		if len(r.Settings.Networks) == 0 || self.Inherited != nil {
			r.Settings.Networks, r.Settings.Masquerade = others.Networks, others.Masquerade
		}
		r.Settings.Port = cmp.Or(r.Settings.Port, others.Port)
		r.Settings.DirectRouting = r.Settings.DirectRouting && self.Inherited == nil || others.DirectRouting
	})
}

func openTunnels(
	links device.Links, r record, self *cluster.Node, nodes []*cluster.Node, result *reconcile.Result,
) (now plan.Foreign, err error) {
	if r.Own == nil {
		return now, nil
	}
	now = plan.Foreign{Open: true, DirectRouting: r.Settings.DirectRouting}
	for _, t := range r.tunnels(self) {
		index, written, err := t.apply(links)
		result.Note(written, tunnelsWritten)
		if err != nil {
			return plan.Foreign{}, err
		}
		if t.v6() {
			now.Tunnel6 = int32(index)
		} else {
			now.Tunnel4 = int32(index)
		}
		writes, err := applyEntries(int32(index), foreign.Peers(self.Name, nodes, t.v6()))
		result.Note(writes > 0, "the entries of "+t.name)
		result.Report(r.network.PeerUnreachable, err)
	}
	return now, nil
}

func (p *peersPart) annotate(ctx context.Context, own *cluster.Foreign, result *reconcile.Result) error {
	if err := publish.Annotate(ctx, p.Node.API, p.Node.NodeName, p.network.Annotations(own)); err != nil {
		return fmt.Errorf("%s's nodes cannot find this one (the chart's value takeOver grants the right): %w",
			p.network.Title, err)
	}
	result.Note(true, p.network.Title+"'s annotations")
	return nil
}

// finish keeps the annotations, since a node that returns finds its peers by them.
func (p *peersPart) finish(result *reconcile.Result) error {
	r := p.records.get()
	if !p.records.exists() || p.swept {
		return nil
	}
	result.Planned = true
	if !r.Finished && !p.quiet(r) {
		result.Again = slowPoll
		return nil
	}
	tunnels, err := removeTunnels(r)
	if err != nil {
		return err
	}
	routes, routesErr := p.removeRoutes(r, !r.Finished)
	keep := ""
	if checkLegacyForward() != nil {
		keep = p.network.ForwardChain // the pods' traffic depends on it
	}
	rules, rulesErr := removeLeftovers(p.network.Own, keep)
	ports, portsErr := removeStaleHostPorts(r.Layout)
	if err := errors.Join(routesErr, rulesErr, portsErr); err != nil {
		return err
	}
	if len(tunnels) > 0 || routes || rules || ports {
		result.Note(true, "what "+p.network.Title+" left")
		slog.Info("no node runs " + p.network.Title + " any more, so its links, routes and rules are removed")
	}
	err = p.records.update(func(r *record) { r.Finished = true })
	p.swept = err == nil
	return err
}

// quiet reports whether the pods have left the bridge, and no packet has passed the tunnels for a while.
func (p *peersPart) quiet(r record) bool {
	var packets uint64
	for _, name := range r.tunnelNames() {
		if link, _ := p.links.Find(name); link != nil && link.Attrs().Statistics != nil {
			packets += link.Attrs().Statistics.RxPackets
		}
	}
	if packets != p.packets || p.quietSince.IsZero() || !p.Routed.IsOpen() || len(r.Waiting) > 0 {
		p.packets, p.quietSince = packets, time.Now()
	}
	return time.Since(p.quietSince) >= quietTime
}

// removeRoutes removes the network's routes that Podway's have not replaced. Those of host-gw bear no mark. They lead
// to nodes that left while no daemon ran, and go only with unmarked.
func (p *peersPart) removeRoutes(r record, unmarked bool) (changed bool, err error) {
	routes, err := listRoutes(p.links)
	tunnels := map[int]bool{}
	for _, name := range r.tunnelNames() {
		if link, _ := p.links.Find(name); link != nil && r.network.OwnAllocator {
			tunnels[link.Attrs().Index] = true
		}
	}
	for _, route := range routes {
		to, byHand := ips.Prefix(route.Dst), route.Protocol == unix.RTPROT_BOOT
		isInside := func(n netip.Prefix) bool { return n.Bits() < to.Bits() && n.Overlaps(to) }
		mark := slices.Index(r.network.RouteProtocols, int(route.Protocol))
		isMarked, hasOwnMark := mark >= 0, mark == 0
		isStale := slices.ContainsFunc(r.Settings.Networks, isInside) &&
			(isMarked || unmarked && byHand && route.Gw != nil)
		if isStale || hasOwnMark || byHand && tunnels[route.LinkIndex] {
			changed, err = true, errors.Join(err, p.links.RouteDel(&route))
		}
	}
	return changed, err
}

// retireRoutes is for a network whose ranges are narrower than Podway's, so that its stale routes would win.
func (p *peersPart) retireRoutes(result *reconcile.Result) error {
	if !p.network.OwnAllocator || p.routesRetired {
		return nil
	}
	if !p.Routed.IsOpen() {
		result.Again = quickPoll
		return nil
	}
	r := p.records.get()
	removed, err := p.removeRoutes(r, false)
	result.Note(removed, "the routes of "+p.network.Title)
	if err == nil && p.records.exists() && !r.Finished {
		err = closeRetiredTunnel(p.links, p.network.RetiredTunnel, result)
	}
	result.Planned, p.routesRetired = true, err == nil
	return err
}
