// Package task says what a task of the cluster-wide process is, and what tasks share.
package task

import (
	"context"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
)

// Task is one job of the controller.
type Task interface {
	// Flags defines the settings that are the task's alone.
	Flags(*pflag.FlagSet)
	// Check reports whether the settings turn the task on, or what is wrong with them.
	Check(Settings) (on bool, err error)
	// Start adds the task's parts, each time that this process becomes the leader.
	// It keeps nothing from the term before, since another may have led meanwhile.
	Start(context.Context, *Term)
}

// Settings are those that several tasks depend on.
type Settings struct {
	// ClusterCIDRs, if set, are where Nodes get their podCIDRs from.
	ClusterCIDRs []netip.Prefix
	// ServiceCIDRs add to the service ranges that the API server knows.
	ServiceCIDRs []netip.Prefix
}

// Term is one stretch of being the leader.
type Term struct {
	Settings
	API   *kube.Client
	Parts *reconcile.Group
	// Cluster is set once all Nodes and service ranges are known, and after each change.
	Cluster wake.Value[Cluster]

	// Foreign is set in Start by a task that needs another network's annotations in Cluster.
	Foreign cluster.Recogniser

	// Warnings say which Events should exist, beside one on the Node for each problem that has a Peer.
	// Each must be safe for concurrent use. They are asked whenever the problems change.
	Warnings []func() []publish.Warning
}

// Cluster is the Nodes and the service ranges at one moment. It is never changed once made.
type Cluster struct {
	Nodes    cluster.List[*cluster.Node]
	Services cluster.Services
}

// Taken returns all that no new range may overlap: service ranges, pod ranges and the nodes' addresses.
func (c *Cluster) Taken(settings Settings) []netip.Prefix {
	taken := slices.Clone(settings.ServiceCIDRs)
	for _, r := range c.Services.Ranges {
		taken = append(taken, r.Prefix)
	}
	for _, n := range c.Nodes {
		taken = append(taken, n.AllRanges()...)
		for _, addr := range n.AllAddresses() {
			taken = append(taken, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return taken
}
