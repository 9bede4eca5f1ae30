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
	"github.com/podway/podway/daemon/internal/publish"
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
	Features                      Settings
	HealthAddress, MetricsAddress string
}

type agent struct {
	node *feature.Node
	// features is set before any part runs.
	features *features
	problems *problem.List
	metrics  *prometheus.Registry
	// events is nil with a cluster file.
	events atomic.Pointer[reconcile.Runner]
}

// Run does the daemon's job until ctx ends, and leaves the network running.
func Run(parent context.Context, cfg Config) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	cfg.BGP = cfg.Features.bgp.On()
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
	if err := a.openSource(ctx, cfg.Features); err != nil {
		return err
	}
	unlock, err := lockNode(cfg.Folders.Data)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.start(ctx, cfg.Features); err != nil {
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
		PodsMayStart: wake.NewLatch(), Control: http.NewServeMux(), Metrics: a.metrics,
	}
	return a
}

func (a *agent) openSource(ctx context.Context, settings Settings) error {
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
	node.Publisher = publish.NewPublisher(node.API, node.NodeName, node.Parts)
	events := &publish.Events{Client: node.API, Host: node.NodeName, Current: a.warnings}
	a.events.Store(node.Parts.Add(reconcile.Spec{Name: "events"}, events))
	recognise := settings.takeOver.Recogniser(node.Folders.Data)
	kube.Source{Client: node.API, Feed: node.Feed, Problems: a.problems, Foreign: recognise}.Follow(ctx)
	node.Publisher.Follow(ctx)
	return nil
}

// start subscribes to events before any part runs, so that none is missed.
func (a *agent) start(ctx context.Context, settings Settings) (err error) {
	a.node.State, err = feature.OpenStateFile(a.node.Folders.Data)
	if err != nil {
		return err
	}
	a.features, err = newFeatures(ctx, a.node, settings)
	if err != nil {
		return err
	}
	for _, f := range a.features.all {
		if err := f.Start(ctx); err != nil {
			return err
		}
	}
	a.node.Go(a.node.AwaitParts)
	if err := a.node.Kernel.Start(ctx); err != nil {
		return err
	}
	return a.node.Files.Start(ctx)
}
