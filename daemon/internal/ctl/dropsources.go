package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// dropSource is a node whose drops are read.
type dropSource struct {
	target
	client *session.Client
	// after is the time of the last drop that was read, by the node's clock.
	after   int64
	failing bool
}

type dropSourceList []*dropSource

// dropSources returns the named node, this machine if it is a node and no flag points elsewhere, or all nodes.
func dropSources(ctx context.Context, t target, all bool) (sources dropSourceList, err error) {
	_, statErr := os.Stat(t.Local.DataDir)
	onNode := statErr == nil && t.Exec+t.Kubeconfig+t.Context == ""
	if t.node != "" || onNode && !all {
		return dropSourceList{{target: t}}, nil
	}
	names, err := t.NodeNames(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errors.New("the cluster has no node")
	}
	for _, name := range names {
		sources = append(sources, &dropSource{target: target{t.Access, name}})
	}
	return sources, nil
}

// read returns the drops that are new, the oldest first, and an error for each node that has begun to fail.
func (l dropSourceList) read(ctx context.Context, keepOpen bool) ([]status.Drop, []error) {
	found, failures := make([][]status.Drop, len(l)), make([]error, len(l))
	var asking errgroup.Group
	asking.SetLimit(nodesAtOnce)
	for i, source := range l {
		asking.Go(func() error {
			drops, err := source.read(ctx)
			if err != nil || !keepOpen {
				source.close()
			}
			if err != nil && source.node != "" {
				err = fmt.Errorf("node %s: %w", source.node, err)
			}
			if !source.failing {
				failures[i] = err
			}
			found[i], source.failing = drops, err != nil
			return nil
		})
	}
	_ = asking.Wait() // no failure ends the others
	drops := slices.Concat(found...)
	slices.SortFunc(drops, func(a, b status.Drop) int { return a.Time.Compare(b.Time) })
	return drops, slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func (l dropSourceList) close() {
	for _, source := range l {
		source.close()
	}
}

func (s *dropSource) read(ctx context.Context) (drops []status.Drop, err error) {
	if s.client == nil {
		s.client, err = s.Dial(ctx, s.node)
		if err != nil {
			return nil, err
		}
	}
	drops, err = session.Drops.Call(ctx, s.client, s.after)
	if len(drops) > 0 {
		s.after = drops[len(drops)-1].Time.UnixNano()
	}
	return drops, err
}

func (s *dropSource) close() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}
