package flannel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

const (
	// peersPatience bounds the wait for Podway's other nodes to open flannel's tunnel again. One may be down.
	peersPatience = 10 * time.Second
	// peersGrace lets peers change their routes, while this node still takes packets on both paths.
	peersGrace = time.Second
	// callPatience bounds the wait for a plugin that is at work.
	callPatience = 40 * time.Second
)

// Return hands a node and its running pods to flannel, with no daemon running. Call HandOver, then remove the
// features, and then call Finish. After a failure, all of it can be run again.
type Return struct {
	// Pods counts those that were given to flannel, and PodwayPods those of them that Podway had started.
	Pods, PodwayPods int

	folders feature.Folders
	api     *kube.Client
	records *recordFile
	links   device.Links
	record  record
	self    *cluster.Node
	nodes   cluster.List[*cluster.Node]
}

// PlanReturn changes nothing. The name of the node may be empty.
func PlanReturn(ctx context.Context, folders feature.Folders, api *kube.Client, name string) (g *Return, err error) {
	g = &Return{folders: folders, api: api}
	g.records, err = openRecord(folders.Data)
	if err != nil {
		return nil, err
	}
	g.nodes, err = api.ListNodes(ctx)
	if err != nil {
		return nil, err
	}
	hostName, _ := os.Hostname()
	name = cmp.Or(name, g.records.get().Node, os.Getenv("NODE_NAME"), strings.ToLower(hostName))
	g.self = g.nodes.Find(name)
	if g.self == nil || len(g.self.Ranges) == 0 {
		return nil, fmt.Errorf("the cluster has no Node %q with a pod range; pass this node's name with --node-name",
			name)
	}
	if g.records.get().Own == nil && flannel.Join(g.self, g.nodes) == nil {
		return nil, errors.New("no Node has the annotations of flannel's vxlan or host-gw, so there is nothing to " +
			"return to")
	}
	g.links, err = device.Open(folders.Sysctls)
	return g, err
}

// Needed is false where no daemon has run, or all was given back.
func (g *Return) Needed() bool {
	_, err := os.Lstat(nodestate.Path(g.folders.Data))
	return err == nil || g.records.exists()
}

// HandOver opens flannel's path before it leaves Podway's, so that running pods lose no connection.
func (g *Return) HandOver(ctx context.Context) error {
	if err := learn(ctx, g.api, g.links, g.records, g.self, g.nodes, true); err != nil {
		return err
	}
	g.record = g.records.get()
	if g.record.Own == nil {
		return flannel.UnsupportedBackend("node "+g.self.Name, g.self.Flannel.Backend)
	}
	if _, err := openTunnels(g.links, g.record, g.self, g.nodes, &reconcile.Result{}); err != nil {
		return err
	}
	if err := g.withdraw(ctx); err != nil {
		return err
	}
	if err := g.restoreNetwork(); err != nil {
		return err
	}
	return g.restorePods()
}

// withdraw makes peers take this node for one of flannel's.
func (g *Return) withdraw(ctx context.Context) error {
	if err := g.api.Annotate(ctx, g.self.Name, g.record.Own.Annotations(), owned.NodeAnnotation); err != nil {
		return err
	}
	closed := func(n *cluster.Node) bool {
		return n.Announcement != nil && n.Announcement.Flannel != nil && !n.Announcement.Flannel.Open
	}
	for deadline := time.Now().Add(peersPatience); time.Now().Before(deadline); time.Sleep(quickPoll) {
		nodes, err := g.api.ListNodes(ctx)
		if err != nil {
			return err
		}
		g.nodes = nodes
		if !slices.ContainsFunc(nodes, closed) {
			break
		}
	}
	time.Sleep(peersGrace)
	return nil
}

func (g *Return) destinations() (all []netip.Prefix) {
	for _, n := range g.nodes {
		all = append(all, n.Ranges...)
		for _, a := range n.Addresses() {
			all = append(all, ips.Single(a))
		}
	}
	return all
}

// restoreNetwork writes the routes and rules that flanneld would, so that the node works until that has started.
func (g *Return) restoreNetwork() error {
	now, err := openTunnels(g.links, g.record, g.self, g.nodes, &reconcile.Result{})
	if err != nil {
		return err
	}
	if err := (&pinner{}).pin(g.destinations()); err != nil {
		return err
	}
	subnet := g.subnet()
	for _, podRange := range g.self.Ranges {
		v6 := podRange.Addr().Is6()
		for _, peer := range flannel.Peers(g.self.Name, g.nodes, v6) {
			if err := g.routeTo(peer, now); err != nil {
				return fmt.Errorf("routing %s as flannel does: %w", peer.Range, err)
			}
		}
		network, _ := plan.RangeOfFamily(subnet.Networks, v6)
		if err := restoreRules(network, podRange, subnet.Masquerade); err != nil {
			return err
		}
	}
	_, err = atomicfile.Write(g.record.Layout.SubnetFile, []byte(subnet.String()), 0o644)
	return err
}

// subnet makes up for what the node never knew. flanneld writes the file anew when it starts.
func (g *Return) subnet() flannel.Subnet {
	s := flannel.Subnet{
		Networks: g.record.Settings.Networks, Ranges: g.self.Ranges, MTU: g.record.MTU,
		Masquerade: g.record.Settings.Masquerade || len(g.record.Settings.Networks) == 0,
	}
	covers := plan.Covers{}
	for _, n := range g.nodes {
		for _, r := range n.Ranges {
			covers.Add(r)
		}
	}
	for _, r := range g.self.Ranges {
		if !slices.ContainsFunc(s.Networks, r.Overlaps) {
			sorted := covers.Sorted()
			s.Networks = append(slices.Clip(s.Networks), sorted[slices.IndexFunc(sorted, r.Overlaps)])
		}
	}
	state, _, _ := nodestate.Read(g.folders.Data)
	s.MTU = cmp.Or(s.MTU, state.MTU)
	return s
}

func (g *Return) routeTo(peer flannel.Peer, now plan.Flannel) error {
	route := &netlink.Route{Dst: ips.IPNet(peer.Range), Gw: peer.Public.AsSlice()}
	if peer.VNI == 0 || now.DirectRouting {
		ways, err := g.links.RouteGet(route.Gw)
		if err == nil && ways[0].Gw == nil {
			return g.links.RouteReplace(route)
		}
	}
	route.LinkIndex, route.Flags = int(now.Tunnel(peer.Range.Addr().Is6())), int(netlink.FLAG_ONLINK)
	if peer.VNI == 0 || route.LinkIndex == 0 {
		return nil // flannel does not reach it either
	}
	// In IPv6 the kernel takes flannel's next hop only once the range leads through the tunnel.
	for _, hop := range []netip.Addr{plan.FlannelHop(peer.Range), peer.Range.Addr()} {
		route.Gw = hop.AsSlice()
		if err := g.links.RouteReplace(route); err != nil {
			return err
		}
	}
	return nil
}

// restorePods changes the conflists while host-local is locked, so that no address is issued twice.
func (g *Return) restorePods() error {
	layout := g.record.Layout
	unlock, err := lockLeases(layout)
	for deadline := time.Now().Add(callPatience); errors.Is(err, errLocked) && time.Now().Before(deadline); {
		time.Sleep(quickPoll)
		unlock, err = lockLeases(layout)
	}
	if err != nil {
		return err
	}
	defer unlock()
	if err := g.stopADD(); err != nil {
		return err
	}
	pods, err := g.runningPods()
	if err != nil {
		return err
	}
	if !g.record.Returned { // else flannel may have issued addresses since
		if err := g.handOverLeases(pods); err != nil {
			return fmt.Errorf("writing host-local's leases: %w", err)
		}
	}
	if err := writeHostPorts(layout, pods, g.self.Ranges); err != nil {
		return err
	}
	if err := g.bridgePods(pods); err != nil {
		return err
	}
	if err := g.records.update(func(r *record) { r.Returned = true }); err != nil {
		return err
	}
	return liftFence(layout)
}

// stopADD also refuses the ADD of a runtime that still has Podway's config.
func (g *Return) stopADD() error {
	own := filepath.Join(g.folders.CNIConf, owned.Conflist)
	if err := restoreConflists(g.records, own); err != nil {
		return fmt.Errorf("putting flannel's config back: %w", err)
	}
	if _, err := feature.RemoveFiles(own); err != nil {
		return err
	}
	state, managed, err := nodestate.Read(g.folders.Data)
	if err != nil || !managed {
		return nil // the plugin refuses a damaged file by itself
	}
	state.Refusal = "this node has returned to flannel"
	_, err = nodestate.Write(g.folders.Data, state)
	return err
}

// runningPods includes those that an earlier run has put on the bridge.
func (g *Return) runningPods() (running []attachment.Record, err error) {
	pods, err := attachment.Open(g.folders.Data).Settled(callPatience)
	if err != nil {
		return nil, err
	}
	aliased, err := attachment.Running() // they know a pod whose record is lost
	if err != nil {
		return nil, err
	}
	for _, pod := range slices.Concat(pods, aliased) {
		known := slices.ContainsFunc(running, func(r attachment.Record) bool { return r.Owner == pod.Owner })
		if known || pod.Network != owned.Network {
			continue
		}
		veth, err := g.vethOf(pod)
		if err != nil {
			return nil, err
		}
		if veth == nil {
			continue
		}
		running = append(running, pod)
		if pod.Origin == nil {
			g.PodwayPods++
		}
	}
	g.Pods = len(running)
	return running, nil
}

func (g *Return) handOverLeases(pods []attachment.Record) error {
	var old []flannel.Lease
	if g.record.Fenced { // else they are still flannel's own
		issued, err := readLeases(g.record.Layout)
		if err != nil {
			return err
		}
		old = slices.DeleteFunc(issued, func(l flannel.Lease) bool {
			return slices.ContainsFunc(g.record.Waiting, func(w flannel.Lease) bool { return w.Owner() == l.Owner() })
		})
	}
	return writeLeases(g.record.Layout, g.subnet(), pods, old)
}

// Finish puts back what removing Podway took from flannel.
func (g *Return) Finish() error {
	defer g.links.Close()
	if g.record.Own == nil {
		return nil
	}
	for _, t := range g.record.tunnels(g.self) {
		if err := g.restoreLocalRoute(t); err != nil {
			return fmt.Errorf("giving %s its address again: %w", t.name(), err)
		}
	}
	return g.keepUntranslated()
}

// restoreLocalRoute is needed as Podway's route to the range's first address had replaced the kernel's.
func (g *Return) restoreLocalRoute(t tunnel) error {
	link, err := g.links.Find(t.name())
	if link == nil || t.v6() {
		return err
	}
	addr := t.podRange.Addr()
	return g.links.RouteReplace(&netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Protocol: unix.RTPROT_KERNEL, Scope: netlink.SCOPE_HOST,
		Dst: ips.IPNet(ips.Single(addr)), Src: addr.AsSlice(), LinkIndex: link.Attrs().Index,
	})
}

// keepUntranslated leaves the uplink's reverse path filter loose if a connection between a pod and another node
// is open with no NAT. flannel sends its two directions on different links.
func (g *Return) keepUntranslated() error {
	var pods, nodes netipx.IPSetBuilder
	for _, n := range g.nodes {
		for _, r := range n.Ranges {
			pods.AddPrefix(r)
		}
		for _, a := range n.Addresses() {
			nodes.Add(a)
		}
	}
	isPod, _ := pods.IPSet()
	isNode, _ := nodes.IPSet()
	own := func(a netip.Addr) bool {
		return slices.Contains(g.self.Addresses(), a) || flannel.Gateway(g.self.Ranges, a).IsValid()
	}
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	found := false
	err = table.Each(func(flow conntrack.Flow) {
		a, b := flow.Reply.Source.Addr(), flow.Reply.Dest.Addr()
		mixed := isPod.Contains(a) && isNode.Contains(b) || isNode.Contains(a) && isPod.Contains(b)
		found = found || a.Is4() && mixed && own(a) != own(b)
	})
	if err != nil || !found {
		return err
	}
	uplink, err := linkWith(g.links, g.self.Underlay(false))
	if uplink == nil {
		return err
	}
	_, err = g.folders.Sysctls.Set("ipv4/conf/"+uplink.Attrs().Name+"/rp_filter", "2")
	return err
}
