package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// target is the nodes that a command asks.
type target struct {
	*access.Access
	cmd *cobra.Command
	// node and all are the values of --node and --all.
	node string
	all  bool
}

// targetFlags are those of a command that works on one node.
func targetFlags(cmd *cobra.Command) *target {
	t := &target{Access: accessFlags(cmd), cmd: cmd}
	cmd.Flags().StringVar(&t.node, "node", "", "`name` of the node to ask (default: this machine)")
	completeNodes(cmd, t.Access)
	return t
}

// listingFlags are those of a command that covers one node or the cluster.
func listingFlags(cmd *cobra.Command) *target {
	t := targetFlags(cmd)
	cmd.Flags().Lookup("node").Usage = "`name` of the one node to ask (default: this machine if it is a node, else all)"
	cmd.Flags().BoolVarP(&t.all, "all", "A", false, "ask every node, even on a node")
	cmd.MarkFlagsMutuallyExclusive("all", "node")
	return t
}

// onNode reports whether this machine is a node, and no flag points elsewhere.
func (t target) onNode() bool {
	_, err := os.Stat(t.Local.DataDir)
	return (err == nil || t.cmd.Flags().Changed("data-dir")) && t.Exec+t.Kubeconfig+t.Context == ""
}

// coversCluster reports whether a listing asks all nodes.
func (t target) coversCluster() bool { return t.all || t.node == "" && !t.onNode() }

// nodes returns those that a listing asks.
func (t target) nodes(ctx context.Context) (*access.Group, error) {
	if !t.coversCluster() {
		return t.Group(t.node), nil
	}
	names, err := t.NodeNames(ctx)
	switch {
	case errors.Is(err, access.ErrNoKubeconfig) && !t.onNode():
		return nil, fmt.Errorf("%w\nthis machine is no node either, since it has no %s; see --data-dir",
			err, t.Local.DataDir)
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, errors.New("the cluster has no node")
	}
	return t.Group(names...), nil
}

// askTarget asks the one node of --node, or this machine.
func askTarget[In, Out any](ctx context.Context, t target, op session.Op[In, Out], in In) (out Out, err error) {
	if t.node == "" && !t.onNode() {
		return out, wrongCall("say which node with --node, or run this on a node")
	}
	answer := access.Ask(ctx, t.Group(t.node), op, in)[0]
	return answer.Value, answer.Err
}
