// Package feature says what a feature is, and holds the infrastructure that all
// features use. Each folder below is one feature. None imports another: a feature
// is made by New(Inputs), and the agent hands it the Outputs of others.
package feature

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/filewatch"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
)

// Feature is one thing that the daemon does to a node.
type Feature interface {
	// Start adds the feature's parts to the node, and asks for the events that
	// wake them. It is quick, and no part runs until all features have started.
	// They start in any order, so Start reads no value of another feature.
	// A feature that is off adds at most one part, which clears away what an
	// earlier daemon left and is then done.
	Start(context.Context) error
}

// Removal takes away all that a feature owns, and names each thing. It runs in
// podwayctl, with no daemon, and can be run again.
type Removal func(Folders) (removed []string, err error)

// ErrPodsRemain from a Removal keeps all other features in place, since running pods rely on their rules.
var ErrPodsRemain = errors.New("pods are still attached")

// Folders are the places that Podway works in.
type Folders struct {
	// Plugins holds the binaries to install.
	Plugins               string
	CNIConf, CNIBin, Data string
	Sysctls               sysctl.Dir
}

// Config is the settings that several features depend on.
type Config struct {
	plan.Settings
	NodeName string
	Folders  Folders
	// ClusterFile, if set, takes the place of the API server.
	ClusterFile, Kubeconfig, APIServer string
}

// Node is the infrastructure of one daemon.
type Node struct {
	Config
	// Parts runs the parts.
	Parts *reconcile.Group
	// Go runs a task that is no part, such as a server, until the daemon stops. An error stops the daemon.
	Go func(task func(context.Context) error)

	// Feed has the changes to Nodes and service ranges. Routing drains it.
	Feed *cluster.Feed
	// API and Publisher are nil with a cluster file.
	API       *kube.Client
	Publisher *publish.Publisher
	Kernel    kernelwatch.Watcher
	Files     filewatch.Watcher
	// Services watches nothing until a feature calls Follow, which needs API.
	Services servicewatch.Watch

	// State is what the plugin is told.
	State *StateFile

	// PodsMayStart opens once each part from AddBeforePods has had a good pass.
	PodsMayStart *wake.Latch
	beforePods   []*wake.Latch

	// Status takes the feature's share of what podwayctl shows, and Control its requests: see Answer.
	Status  status.Sources
	Control *http.ServeMux
	Metrics prometheus.Registerer
}

// AddBeforePods adds a part that must have had a good pass before the node takes pods.
func (n *Node) AddBeforePods(spec reconcile.Spec, part reconcile.Part) *reconcile.Runner {
	runner := n.Parts.Add(spec, part)
	n.beforePods = append(n.beforePods, runner.Synced)
	return runner
}

// AwaitParts opens PodsMayStart in time. The agent runs it once all features have started.
func (n *Node) AwaitParts(ctx context.Context) error {
	for _, synced := range n.beforePods {
		select {
		case <-synced.Opened():
		case <-ctx.Done():
			return nil
		}
	}
	n.PodsMayStart.Open()
	return nil
}

// ClearAway adds the part of a feature that is off. It runs until remove has succeeded once.
func (n *Node) ClearAway(spec reconcile.Spec, remove Removal) *reconcile.Runner {
	return n.Parts.Add(spec, reconcile.Func(func(context.Context, bool) (reconcile.Result, error) {
		removed, err := remove(n.Folders)
		if len(removed) > 0 {
			slog.Info("removed what is switched off", "part", spec.Name, "what", removed)
		}
		return reconcile.Result{Wrote: removed, Writes: len(removed), Done: true}, err
	}))
}
