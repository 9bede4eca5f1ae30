package ctl

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/access"
	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/internal/owned"
)

// folder is a flag that holds an absolute path.
type folder struct{ path *string }

func (f folder) String() string { return *f.path }
func (f folder) Type() string   { return "folder" }

func (f folder) Set(text string) (err error) {
	if text == "" {
		return errors.New("it is empty")
	}
	*f.path, err = filepath.Abs(text)
	return err
}

// folderFlag defines a flag as podwayd has it, with its environment variable.
func folderFlag(cmd *cobra.Command, into *string, name, standard, usage string) {
	variable := owned.Variable(name)
	*into = standard
	_ = folder{into}.Set(strings.TrimSpace(os.Getenv(variable))) // one that is empty changes nothing
	cmd.Flags().Var(folder{into}, name, usage+"; also "+variable)
	_ = cmd.MarkFlagDirname(name)
}

// localFlags say where things are on a node.
func localFlags(cmd *cobra.Command, node *session.Node) {
	folderFlag(cmd, &node.DataDir, "data-dir", owned.DataDir, "the daemon's data folder, if it runs here")
	folderFlag(cmd, &node.CNIConfDir, "cni-conf-dir", owned.CNIConfDir, "where "+owned.Conflist+" lies")
	folderFlag(cmd, &node.SysctlDir, "sysctl-dir", "/proc/sys/net", "where the host's /proc/sys/net can be written")
	_ = cmd.Flags().MarkHidden("sysctl-dir") // it matters only in the DaemonSet, which sets the variable
}

func kubeconfigFlags(cmd *cobra.Command, a *access.Access) {
	cmd.Flags().StringVar(&a.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: as kubectl)")
	cmd.Flags().StringVar(&a.Context, "context", "", "`name` of the kubeconfig's context")
}

func namespaceFlag(cmd *cobra.Command, a *access.Access) {
	cmd.Flags().StringVar(&a.Namespace, "podway-namespace", "kube-system", "`namespace` of Podway's pods")
}

// clusterFlags say where the cluster's objects are.
func clusterFlags(cmd *cobra.Command, a *access.Access) {
	kubeconfigFlags(cmd, a)
	cmd.Flags().StringVar(&a.ClusterFile, "cluster-file", "", "the daemons' cluster `file`, in place of an API server")
	cmd.MarkFlagsMutuallyExclusive("kubeconfig", "cluster-file")
}

// accessFlags say how any node is reached.
func accessFlags(cmd *cobra.Command) *access.Access {
	a := &access.Access{}
	clusterFlags(cmd, a)
	namespaceFlag(cmd, a)
	cmd.Flags().StringVar(&a.Exec, "exec", "",
		"`command` that runs podwayctl on a node, in place of exec into its pod: 'ssh root@{node} podwayctl'")
	localFlags(cmd, &a.Local)
	if cmd.Name() != "report" {
		_ = cmd.Flags().MarkHidden("cni-conf-dir")
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if a.Exec == "" {
			return nil
		}
		return access.CheckExec(a.Exec)
	}
	return a
}

func completeNodes(cmd *cobra.Command, a *access.Access) {
	_ = cmd.RegisterFlagCompletionFunc("node",
		func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
			defer cancel()
			names, _ = a.NodeNames(ctx)
			return names, cobra.ShellCompDirectiveNoFileComp
		})
}

// target is the one node that a command asks.
type target struct {
	*access.Access
	// node is empty for this machine.
	node string
}

func targetFlags(cmd *cobra.Command) *target {
	t := &target{Access: accessFlags(cmd)}
	cmd.Flags().StringVar(&t.node, "node", "", "`name` of the node to ask (default: this machine)")
	completeNodes(cmd, t.Access)
	return t
}

func askTarget[In, Out any](ctx context.Context, t target, op session.Op[In, Out], in In) (out Out, err error) {
	client, err := t.Dial(ctx, t.node)
	if err != nil {
		return out, err
	}
	defer client.Close()
	out, err = op.Call(ctx, client, in)
	if err == nil || t.node != "" {
		return out, err
	}
	if _, statErr := os.Stat(t.Local.DataDir); errors.Is(statErr, fs.ErrNotExist) {
		err = fmt.Errorf("%w\nthis machine has no %s; to ask a node from here, pass --node", err, t.Local.DataDir)
	}
	return out, err
}

// nodeFlags make a command ask one node, and return the function that does it.
func nodeFlags[In, Out any](cmd *cobra.Command, op session.Op[In, Out]) (ask func(In) (Out, error)) {
	t := targetFlags(cmd)
	return func(in In) (Out, error) { return askTarget(cmd.Context(), *t, op, in) }
}
