package ctl

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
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
	return a
}
