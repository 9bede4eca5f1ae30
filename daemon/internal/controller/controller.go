// Package controller is the one cluster-wide process. It wires its tasks together as
// the agent does a node's features.
package controller

import (
	"context"
	"log/slog"
	"slices"

	"github.com/podway/podway/daemon/internal/controller/addresses"
	"github.com/podway/podway/daemon/internal/controller/allocator"
	"github.com/podway/podway/daemon/internal/controller/calico"
	"github.com/podway/podway/daemon/internal/controller/grow"
	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
)

func allTasks() []task.Task {
	return []task.Task{
		&allocator.Task{},
		&grow.Task{},
		&addresses.Task{},
		&calico.Task{},
	}
}

// lead runs the tasks until ctx ends. Its watches begin now, so they show all that an earlier leader wrote.
func lead(ctx context.Context, api *kube.Client, settings task.Settings, tasks []task.Task) {
	var events *reconcile.Runner
	problems := problem.NewList(func(raised, _ []problem.Problem) {
		for _, p := range raised {
			slog.Warn(p.Message, "kind", p.Kind)
		}
		events.Wake()
	})
	term := &task.Term{Settings: settings, API: api, Parts: reconcile.NewGroup(problems)}
	events = term.Parts.Add(reconcile.Spec{Name: "events"}, &publish.Events{
		Client: api, Current: func() []publish.Warning { return warnings(term, problems.All()) },
	})
	reader := &clusterReader{term: term, feed: cluster.NewFeed()}
	reader.feed.OnChange(term.Parts.Add(reconcile.Spec{Name: "cluster"}, reader).Wake)
	for _, t := range tasks {
		t.Start(ctx, term)
	}
	kube.Source{Client: api, Feed: reader.feed, Problems: problems, Foreign: term.Foreign}.Follow(ctx)
	term.Parts.Run(ctx)
}

func warnings(term *task.Term, problems []problem.Problem) (all []publish.Warning) {
	for _, p := range problems {
		if p.Peer != "" {
			all = append(all, publish.Warning{Subject: publish.NodeSubject(p.Peer), Problem: p})
		}
	}
	for _, current := range term.Warnings {
		all = append(all, current()...)
	}
	return all
}

// clusterReader is the part that turns the feed into task.Cluster.
type clusterReader struct {
	term *task.Term
	feed *cluster.Feed
	view *cluster.View
}

func (r *clusterReader) Sync(context.Context, bool) (reconcile.Result, error) {
	view, changes := r.feed.Drain(r.view)
	if view == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	r.view = view
	next := &task.Cluster{Services: view.Services}
	if last := r.term.Cluster.Get(); last != nil {
		next.Nodes = last.Nodes.With(changes.Nodes, view.Node)
	} else {
		next.Nodes = cluster.NewList(slices.Collect(view.Nodes()))
	}
	r.term.Cluster.Set(next)
	return reconcile.Result{}, nil
}
