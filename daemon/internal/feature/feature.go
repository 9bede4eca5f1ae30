// Package feature says what a feature is, and what features share. Each folder
// below is one feature. None imports another: what two of them share is a value
// in Node.
package feature

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/policy"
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
	// Flags defines the settings that are the feature's alone.
	Flags(*pflag.FlagSet)
	// Start adds the feature's parts to the node, and asks for the events that
	// wake them. It is quick, since no part runs until all features have started.
	// A feature that is off adds at most one part, which clears away what an
	// earlier daemon left and is then done.
	Start(context.Context, *Node) error
	// Remove takes away all that the feature owns, and names each thing. It runs
	// in podwayctl, with no daemon and without Start, and can be run again.
	Remove(Folders) (removed []string, err error)
}

// Checker is a Feature whose settings can be wrong together.
type Checker interface {
	// Check runs before anything is touched.
	Check(Config) error
}

// ErrPodsRemain from Remove keeps all other features in place, since running pods rely on their rules.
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
	// BalancerRanges hold the LoadBalancer addresses that this node announces.
	BalancerRanges balancer.Ranges
	// ClusterFile, if set, takes the place of the API server.
	ClusterFile, Kubeconfig, APIServer string
}

// Node is what the features of one daemon share.
type Node struct {
	Config
	// Parts runs the parts.
	Parts *reconcile.Group
	// Go runs a task that is no part, such as a server, until the daemon stops. An error stops the daemon.
	Go func(task func(context.Context) error)

	// Feed has the changes to Nodes and service ranges. Routing drains it; others read Nodes and Network.
	Feed *cluster.Feed
	// API and Publisher are nil with a cluster file.
	API       *kube.Client
	Publisher *kube.Publisher
	Kernel    kernelwatch.Watcher
	Files     filewatch.Watcher
	// Services watches nothing until a feature calls Follow, which needs API.
	Services servicewatch.Watch

	// Nodes is all Nodes, this one included.
	Nodes wake.Value[cluster.List[*cluster.Node]]
	// Network is the plan. It is set before the kernel matches it, and not until this node is known.
	Network wake.Value[plan.Network]
	// WireGuard is set each time that the device was written to.
	WireGuard wake.Value[plan.WireGuard]
	// HeldRanges are this node's extra ranges that may have pods. It is set before any part runs.
	HeldRanges wake.Value[plan.Ranges]
	// Silent names peers that have a problem in the plan, and do not answer on their path.
	Silent wake.Value[map[string]bool]
	// Policy is set each time that the policy rules were written, and is nil while there are none.
	Policy wake.Value[policy.InForce]
	// HealthPorts are the Services' healthCheckNodePorts, in order. It is nil without the Service proxy.
	HealthPorts wake.Value[[]uint16]
	// TakeOver is nil unless the node is being taken over from flannel. The first feature to start sets it.
	TakeOver *TakeOver
	// State is what the plugin is told.
	State *StateFile

	// BeforePods holds back the conflist until all of these are open.
	BeforePods []*wake.Latch
	// BeforeReady must all be met too before /readyz passes.
	BeforeReady []Condition
	// Routed opens once the routes first match the plan, and Ready once the conflist is written.
	Routed, Ready *wake.Latch

	// Status takes the feature's share of what podwayctl shows, and Control its requests: see Answer.
	Status  status.Sources
	Control *http.ServeMux
	Metrics prometheus.Registerer
}

// Condition is something that has to happen once.
type Condition struct {
	Met *wake.Latch
	// Unmet says for people what is missing.
	Unmet string
}

// AddBeforePods adds a part that must have had a good pass before the node takes pods.
func (n *Node) AddBeforePods(spec reconcile.Spec, part reconcile.Part) *reconcile.Runner {
	runner := n.Parts.Add(spec, part)
	n.BeforePods = append(n.BeforePods, runner.Synced)
	return runner
}

// ClearAway adds the part of a feature that is off. It runs until remove has succeeded once.
func (n *Node) ClearAway(spec reconcile.Spec, remove func(Folders) ([]string, error)) *reconcile.Runner {
	return n.Parts.Add(spec, reconcile.Func(func(context.Context, bool) (reconcile.Result, error) {
		removed, err := remove(n.Folders)
		if len(removed) > 0 {
			slog.Info("removed what is switched off", "part", spec.Name, "what", removed)
		}
		return reconcile.Result{Wrote: removed, Writes: len(removed), Done: true}, err
	}))
}
