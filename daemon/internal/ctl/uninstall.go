package ctl

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/move/uninstall"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

type uninstallOptions struct {
	node          uninstall.Node
	stay          bool
	healthAddress string
	// returnTo is empty, or the network that gets the node and its pods.
	returnTo, nodeName string

	access               access.Access
	cluster, yes, dryRun bool
	timeout              time.Duration

	output *format
}

func init() { register(uninstallCommand) }

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove all of Podway from this node, or from every node",
		Long: "Removes Podway's links, routes, rules, nftables tables, eBPF programs and files from this node.\n" +
			"Running pods lose their network. It refuses while podwayd runs, and can be run again.\n" +
			"With --cluster it lists those pods, and with --yes has the DaemonSet do this on every node.",
		Example: "  podwayctl uninstall --cluster --dry-run\n  podwayctl uninstall --cluster --yes\n" +
			"  podwayctl uninstall --cni-bin-dir /var/lib/rancher/k3s/data/cni",
		Args: cobra.NoArgs,
	}
	o, f := uninstallOptions{output: outputFlag(cmd)}, cmd.Flags()
	folderFlag(cmd, &o.node.CNIConfDir, "cni-conf-dir", owned.CNIConfDir, "where "+owned.Conflist+" lies")
	folderFlag(cmd, &o.node.CNIBinDir, "cni-bin-dir", owned.CNIBinDir, "where the plugins lie")
	folderFlag(cmd, &o.node.DataDir, "data-dir", owned.DataDir, "the daemon's data folder")
	folderFlag(cmd, &o.node.SysctlDir, "sysctl-dir", "/proc/sys/net", "where the host's /proc/sys/net can be written")
	f.BoolVar(&o.stay, "stay", false, "afterwards wait for SIGTERM, as a DaemonSet's container must")
	f.StringVar(&o.healthAddress, "health-address", "", "with --stay: answer the kubelet's probes at this `address`")
	f.BoolVar(&o.cluster, "cluster", false, "remove Podway from every node, through its DaemonSet")
	f.BoolVar(&o.dryRun, "dry-run", false, "with --cluster: only list the pods that would lose their network")
	f.BoolVar(&o.yes, "yes", false, "with --cluster: go ahead")
	f.DurationVar(&o.timeout, "timeout", 10*time.Minute, "with --cluster: how long to wait for the nodes")
	f.StringVar(&o.returnTo, "return-to", "",
		"give this node and its running pods back to this `network`: "+strings.Join(drivers.Names(), ", "))
	f.StringVar(&o.nodeName, "node-name", "", "with --return-to: this Node's `name` (default: as podwayd last had it)")
	cmd.MarkFlagsMutuallyExclusive("return-to", "cluster")
	cmd.MarkFlagsMutuallyExclusive("return-to", "dry-run")
	kubeconfigFlags(cmd, &o.access)
	namespaceFlag(cmd, &o.access)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		if self, err := os.Executable(); err == nil {
			o.node.PluginDir = filepath.Dir(self)
		}
		if o.cluster {
			return o.fromCluster(ctx, cmd)
		}
		if f.Changed("return-to") {
			return o.giveBack(ctx, cmd)
		}
		for _, name := range []string{"dry-run", "kubeconfig", "context", "podway-namespace"} {
			if f.Changed(name) {
				return wrongCall("--%s needs --cluster; nothing was removed", name)
			}
		}
		return o.fromThisNode(ctx, cmd)
	}
	return cmd
}

func (o *uninstallOptions) fromThisNode(ctx context.Context, cmd *cobra.Command) error {
	// The Node comes first: with the Service proxy, the API server's ClusterIP ends with Podway's rules.
	outcome, runErr := o.node.Run(func() {
		if o.stay {
			return // the pod's first container has done it
		}
		// An API server that is out of reach must not hold up the rollout.
		if err := forgetOwnNode(ctx); err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", escape(err.Error()))
		}
	})
	showErr := show(cmd, o.output, outcome, func(p *page, u uninstall.Outcome) {
		for _, what := range u.Removed {
			p.line(plain, "removed %s", what)
		}
		for _, path := range u.Missing {
			p.line(warning, "There was no %s. If podwayd used another folder, run this again with it.", path)
		}
		if runErr == nil && len(u.Missing) == 0 {
			p.line(good, "Nothing of Podway's is left on this node.")
		}
	})
	if err := errors.Join(runErr, showErr); err != nil {
		return err
	}
	if o.stay {
		return stay(ctx, o.healthAddress)
	}
	return nil
}

// stay waits until ctx ends. With an address, it passes every probe there meanwhile.
func stay(ctx context.Context, healthAddress string) error {
	if healthAddress != "" {
		listener, err := net.Listen("tcp", healthAddress)
		if err != nil {
			return fmt.Errorf("--health-address: %w", err)
		}
		defer listener.Close()
		pass := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		go func() { _ = http.Serve(listener, pass) }()
	}
	<-ctx.Done()
	return nil
}

// forgetOwnNode clears the Node, if this is the DaemonSet's pod.
func forgetOwnNode(ctx context.Context) error {
	name := os.Getenv("NODE_NAME")
	if name == "" || os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil
	}
	config, err := kube.LoadConfig("", os.Getenv(owned.Variable("api-server")))
	if err != nil {
		return err
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	return publish.ForgetNode(ctx, client, name)
}

func (o *uninstallOptions) fromCluster(ctx context.Context, cmd *cobra.Command) error {
	api, err := o.access.API()
	if err != nil {
		return err
	}
	cluster := uninstall.Cluster{API: api, Namespace: o.access.Namespace}
	pods, err := cluster.RunningPods(ctx)
	if err != nil {
		return err
	}
	if err := show(cmd, o.output, pods, showRunningPods); err != nil {
		return err
	}
	if o.dryRun {
		return nil
	}
	if !o.yes {
		return errors.New("nothing was removed; to go ahead, pass --yes")
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Removing Podway from every node.")
	if err := cluster.Run(ctx, o.timeout); err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Podway is off every node. Now delete its manifest, or its Helm release.")
	return nil
}

func showRunningPods(p *page, pods []uninstall.RunningPod) {
	if len(pods) > 0 {
		p.row("POD", "NODE")
	}
	for _, pod := range pods {
		p.row(pod.Name, pod.Node)
	}
	p.line(warning, "Uninstalling takes the network from %s.", count(len(pods), "running pod"))
}
