package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

const (
	// peersPatience bounds the wait for Podway's other nodes to open the network's tunnel again.
	// One of them may be down.
	peersPatience = 10 * time.Second
	// peersGrace lets peers change their routes, while this node still takes packets on both paths.
	peersGrace = time.Second
	// callPatience bounds the wait for a plugin that is at work.
	callPatience = 40 * time.Second
)

// Return hands a node and its running pods back, with no daemon running. Call HandOver, then remove the
// features, and then call Finish. After a failure, all of it can be run again.
type Return struct {
	// Pods counts those that were given back, and PodwayPods those of them that Podway had started.
	Pods, PodwayPods int

	network *foreign.Driver
	folders feature.Folders
	api     *kube.Client
	records *recordFile
	links   device.Links
	record  record
	self    *cluster.Node
	nodes   cluster.List[*cluster.Node]
}

// PlanReturn changes nothing. The name of the node may be empty.
func PlanReturn(
	ctx context.Context, network *foreign.Driver, folders feature.Folders, api *kube.Client, name string,
) (g *Return, err error) {
	g = &Return{network: network, folders: folders, api: api}
	g.records, err = openRecord(folders.Data, network)
	if err != nil {
		return nil, err
	}
	g.nodes, err = api.ListNodes(ctx, network.Recognise)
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
	if err := network.CheckReturn(g.self); err != nil {
		return nil, err
	}
	if g.records.get().Own == nil && foreign.Join(g.self, g.nodes) == nil {
		return nil, fmt.Errorf("no Node has the annotations of %s with %s, so there is nothing to return to",
			network.Title, network.Backends)
	}
	if err := g.checkAddresses(); err != nil {
		return nil, err
	}
	g.links, err = device.Open(folders.Sysctls)
	return g, err
}

// checkAddresses fails if the network's own allocator could issue the address of a running pod again.
func (g *Return) checkAddresses() error {
	if !g.network.OwnAllocator || !g.self.Announced {
		return nil
	}
	if g.self.Inherited == nil {
		return fmt.Errorf("node %s lacks the annotation %s; %s", g.self.Name, owned.InheritedAnnotation,
			needsController(g.network))
	}
	pods, err := attachment.Running()
	known := slices.Concat(g.self.Inherited.Ranges, g.self.Inherited.Granted)
	for _, pod := range pods {
		for _, addr := range pod.Addrs {
			if pod.Network == owned.Network && !plan.Within(ips.Single(addr), known) {
				return fmt.Errorf("%s does not know that pod %s has the address %s; delete that pod first",
					g.network.Title, pod.Pod, addr)
			}
		}
	}
	return err
}

// Needed is false where no daemon has run, or all was given back.
func (g *Return) Needed() bool {
	_, err := os.Lstat(nodestate.Path(g.folders.Data))
	return err == nil || g.records.exists()
}

// ErrAwaitsPolicy from HandOver says that the first half is done. The network's daemon has to start before the second.
var ErrAwaitsPolicy = errors.New("the pods stay under Podway's policy rules until the network's own are in force")

// HandOver opens the network's path before it leaves Podway's, so that running pods lose no connection.
func (g *Return) HandOver(ctx context.Context) error {
	if err := learn(ctx, g.api, g.links, g.records, g.self, g.nodes, true); err != nil {
		return err
	}
	g.record = g.records.get()
	if g.record.Own == nil {
		return fmt.Errorf("node %s has no annotations by which %s's nodes can reach it with %s", g.self.Name,
			g.network.Title, g.network.Backends)
	}
	// In the second half, the network's daemon keeps the tunnels and the routes.
	if !g.record.Returning || g.network.Enforcing == "" {
		if err := g.leavePodwaysPaths(ctx); err != nil {
			return err
		}
	}
	if err := g.checkEnforcing(); err != nil {
		return err
	}
	if err := g.restorePods(); err != nil {
		return err
	}
	return g.restoreLocalRoutes()
}

func (g *Return) leavePodwaysPaths(ctx context.Context) error {
	if _, err := openTunnels(g.links, g.record, g.self, g.nodes, &reconcile.Result{}); err != nil {
		return err
	}
	// The controller takes back what was granted once the node has withdrawn.
	if g.network.OwnAllocator {
		if err := g.refuseADD(); err != nil {
			return err
		}
	}
	if err := g.withdraw(ctx); err != nil {
		return err
	}
	if err := g.restoreNetwork(); err != nil {
		return err
	}
	if g.network.Enforcing == "" {
		return nil
	}
	// The network's daemon writes its conflist as it starts.
	return g.restoreLeases(func(pods []attachment.Record) error { return g.listAddresses(ctx, pods) })
}

// listAddresses tells the controller which grants it must keep. The Pods cannot: the kubelet reports an address only
// once it has pulled the pod's images.
func (g *Return) listAddresses(ctx context.Context, pods []attachment.Record) error {
	if !g.network.OwnAllocator {
		return nil
	}
	var returned cluster.Returned
	for _, pod := range pods {
		for _, addr := range pod.Addrs {
			if plan.Within(ips.Single(addr), g.self.Ranges) {
				returned.Pods = append(returned.Pods, addr)
			}
		}
	}
	return publish.Annotate(ctx, g.api, g.self.Name, map[string]string{owned.ReturnedAnnotation: returned.String()})
}

// withdraw makes peers take this node for one of the network's.
func (g *Return) withdraw(ctx context.Context) error {
	var annotations map[string]string
	if g.network.Annotations != nil {
		annotations = g.network.Annotations(g.record.Own)
	}
	if err := publish.Annotate(ctx, g.api, g.self.Name, annotations, owned.NodeAnnotation); err != nil {
		return err
	}
	closed := func(n *cluster.Node) bool {
		return n.Announcement != nil && n.Announcement.Foreign != nil && !n.Announcement.Foreign.Open
	}
	for deadline := time.Now().Add(peersPatience); time.Now().Before(deadline); time.Sleep(quickPoll) {
		nodes, err := g.api.ListNodes(ctx, g.network.Recognise)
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
		all = slices.Concat(all, n.Ranges, n.InheritedRanges())
		for _, a := range n.Addresses() {
			all = append(all, ips.Single(a))
		}
	}
	return all
}

// Finish puts back what removing Podway took from the network.
func (g *Return) Finish() error {
	defer g.links.Close()
	if g.record.Own == nil {
		return nil
	}
	if err := g.restoreLocalRoutes(); err != nil {
		return err
	}
	return g.keepUntranslated()
}

// restoreLocalRoutes runs before Podway is removed too, so that the tunnels' addresses stay local throughout.
func (g *Return) restoreLocalRoutes() error {
	for _, t := range g.record.tunnels(g.self) {
		if err := g.restoreLocalRoute(t); err != nil {
			return fmt.Errorf("giving %s its address again: %w", t.name, err)
		}
	}
	return nil
}
