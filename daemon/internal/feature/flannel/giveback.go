package flannel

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
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/ips"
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
	if err := cluster.CheckReturnToFlannel(g.self); err != nil {
		return nil, err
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
		return cluster.UnsupportedFlannel("node "+g.self.Name, g.self.Flannel.Backend)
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
