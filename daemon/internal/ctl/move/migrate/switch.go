package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

// wholeCluster takes the place of a node's name in the progress of a step that concerns all.
const wholeCluster = "all nodes"

// planSwitch finds out whether the network has to change its back end before any node can move.
func (c Cluster) planSwitch(ctx context.Context, p *Plan, all []node) (err error) {
	if c.Network.PlanSwitch == nil {
		return nil
	}
	p.Switch, err = c.Network.PlanSwitch(ctx, c.API.GetJSON)
	if p.Switch == nil {
		return err
	}
	for _, n := range all {
		if !n.ready {
			p.obstacle("node %s is not ready, and all nodes have to switch to %s together", n.Name, c.Network.Backends)
		}
	}
	p.note("%[1]s itself makes the switch to %[2]s, and drops packets between nodes for some seconds meanwhile. "+
		"Pods keep their MTU, so in the tunnel their large packets depend on path MTU discovery. A rollback leaves "+
		"%[1]s at %[2]s.", c.Network.Title, c.Network.Backends)
	if p.Switch.Cost != "" {
		p.note("%s", p.Switch.Cost)
	}
	return err
}

// switchBackend undoes the switch if some node does not follow it, or the nodes no longer reach each other.
func (r Run) switchBackend(ctx context.Context) error {
	s := r.Plan.Switch
	if s == nil {
		return nil
	}
	for _, patch := range s.Patches {
		r.Progress(wholeCluster, fmt.Sprintf("to undo the switch by hand: kubectl patch %s --type=json -p '%s'",
			patch.Object, patch.Undo))
	}
	r.Progress(wholeCluster, "switching "+r.Network.Title+" to "+r.Network.Backends)
	err := r.trySwitch(ctx, s)
	if err == nil {
		r.Progress(wholeCluster, "switched")
		return nil
	}
	if ctx.Err() != nil {
		return errors.New("interrupted during the switch; run this again, or undo the switch by hand")
	}
	r.Progress(wholeCluster, "the switch failed, so it is undone: "+err.Error())
	for _, patch := range s.Patches {
		if undoErr := r.patch(ctx, patch.Path, patch.Undo); undoErr != nil {
			return fmt.Errorf("the switch failed: %w\nundoing it failed too: %w", err, undoErr)
		}
	}
	return fmt.Errorf("no node has moved, and %s has its old back end again: %w", r.Network.Title, err)
}

func (r Run) trySwitch(ctx context.Context, s *foreign.Switch) error {
	for _, patch := range s.Patches {
		if err := r.patch(ctx, patch.Path, patch.Do); err != nil {
			return err
		}
	}
	nodes, err := r.nodes(ctx)
	if err != nil {
		return err
	}
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return !n.RunsForeign() })
	for _, n := range nodes {
		if err := r.await(ctx, r.Timeout, func() error { return r.checkTunnel(ctx, n.Name) }); err != nil {
			return err
		}
	}
	for _, n := range nodes {
		if err := r.test(ctx, n.Name, false); err != nil {
			return err
		}
	}
	return nil
}

func (r Run) patch(ctx context.Context, path, jsonPatch string) error {
	_, err := r.API.Core.Patch(types.JSONPatchType).AbsPath(path).SetHeader("Accept", "application/json").
		Body([]byte(jsonPatch)).Timeout(access.Timeout).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("changing %s: %w", path, err)
	}
	return nil
}

// checkTunnel fails until a node has the network's tunnel, and its annotations say so.
func (r Run) checkTunnel(ctx context.Context, name string) error {
	n, err := r.node(ctx, name)
	if err != nil {
		return err
	}
	missing := fmt.Errorf("%s has made no tunnel on node %s", r.Network.Daemon, name)
	if n.Foreign == nil || !n.Foreign.Supported() {
		return missing
	}
	client, err := r.dial(ctx, r.Plan.sets, n)
	if err != nil {
		return err
	}
	defer client.Close()
	survey, err := session.Survey.Call(ctx, client, r.describe(n))
	if err == nil && survey.TunnelPort == 0 {
		return missing
	}
	return err
}
