// Package agent wires the daemon together: it opens the sources, starts the
// features, and serves what they report. It decides nothing about the network.
package agent

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/clusterfile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/version"
)

// Config is the daemon's settings, already checked.
type Config struct {
	feature.Config
	HealthAddress, MetricsAddress string
}

type agent struct {
	node     *feature.Node
	problems *problem.List
	metrics  *prometheus.Registry
	// events is nil with a cluster file.
	events atomic.Pointer[reconcile.Runner]
}

// Run does the daemon's job until ctx ends, and leaves the network running.
func Run(parent context.Context, cfg Config, features []feature.Feature) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	a := newAgent(cfg.Config)
	var tasks sync.WaitGroup
	a.node.Go = func(task func(context.Context) error) {
		tasks.Go(func() {
			if err := task(ctx); err != nil {
				stop(err)
			}
		})
	}
	// The source comes first, so that bad input changes nothing.
	if err := a.openSource(ctx); err != nil {
		return err
	}
	unlock, err := lockNode(cfg.Folders.Data)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.start(ctx, features); err != nil {
		return err
	}
	if err := a.serve(ctx, cfg); err != nil {
		return err
	}
	slog.Info("started", "version", version.String(), "node", cfg.NodeName, "mode", cfg.Mode, "encryption",
		cfg.Encryption)
	a.node.Parts.Run(ctx)
	tasks.Wait()
	if parent.Err() == nil {
		return context.Cause(ctx)
	}
	slog.Info("stopped; the network stays as it is")
	return nil
}

func newAgent(cfg feature.Config) *agent {
	a := &agent{metrics: prometheus.NewRegistry()}
	a.problems = problem.NewList(a.problemsChanged)
	a.node = &feature.Node{
		Config: cfg, Parts: reconcile.NewGroup(a.problems), Feed: cluster.NewFeed(),
		Routed: wake.NewLatch(), Ready: wake.NewLatch(), Control: http.NewServeMux(), Metrics: a.metrics,
	}
	return a
}

func (a *agent) openSource(ctx context.Context) error {
	node := a.node
	if node.ClusterFile != "" {
		return clusterfile.Follow(ctx, node.ClusterFile, node.Feed, a.problems)
	}
	config, err := kube.LoadConfig(node.Kubeconfig, node.APIServer)
	if err != nil {
		return err
	}
	node.API, err = kube.NewClient(config)
	if err != nil {
		return err
	}
	node.Publisher = kube.NewPublisher(node.API, node.NodeName, node.Parts)
	events := &kube.Events{Client: node.API, Host: node.NodeName, Current: a.warnings}
	a.events.Store(node.Parts.Add(reconcile.Spec{Name: "events"}, events))
	go kube.Source{Client: node.API, Feed: node.Feed, Problems: a.problems, Publisher: node.Publisher}.Run(ctx)
	return nil
}

// start subscribes to events before any part runs, so that none is missed.
func (a *agent) start(ctx context.Context, features []feature.Feature) (err error) {
	a.node.State, err = feature.OpenStateFile(a.node.Folders.Data)
	if err != nil {
		return err
	}
	for _, f := range features {
		if err := f.Start(ctx, a.node); err != nil {
			return err
		}
	}
	if err := a.node.Kernel.Start(ctx); err != nil {
		return err
	}
	return a.node.Files.Start(ctx)
}
