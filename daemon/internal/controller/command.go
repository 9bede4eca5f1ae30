package controller

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/podway/podway/daemon/internal/controller/election"
	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// leaseName is the Lease of which the leader is the holder.
const leaseName = "podway-controller"

type options struct {
	task.Settings
	kubeconfig, apiServer string
	leaseNamespace        string
	logLevel              slog.Level
	tasks                 []task.Task
}

// Command returns the command "controller".
func Command() *cobra.Command {
	o := &options{tasks: allTasks()}
	cmd := &cobra.Command{
		Use: "controller", Short: "Run the cluster-wide tasks",
		Long: "Runs the tasks that its flags turn on. Several may run, and one of them leads.",
		Args: cobra.NoArgs, SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.define(cmd.Flags())
	return cmd
}

func (o *options) run(cmd *cobra.Command) error {
	if err := flagvalue.FromEnvironment(cmd.Flags()); err != nil {
		return err
	}
	api, tasks, err := o.prepare(cmd)
	if err != nil {
		return err
	}
	if len(tasks) == 0 {
		slog.Warn("no flag turns a task on, so there is nothing to do; see podwayd controller --help")
	}
	candidate := election.Candidate{API: api, Namespace: o.leaseNamespace, Name: leaseName}
	candidate.Run(cmd.Context(), func(ctx context.Context) { lead(ctx, api, o.Settings, tasks) })
	return nil
}

func (o *options) define(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "credentials for the API server (default: the pod's own)")
	flags.StringVar(&o.apiServer, "api-server", "", "the API server's real URL")
	flags.Var(flagvalue.CIDRs(&o.ServiceCIDRs), "service-cidr",
		"a range to keep out of, beside the service ranges that the API server knows (repeatable)")
	flags.Var(flagvalue.CIDRs(&o.ClusterCIDRs), "cluster-cidr",
		"give Nodes that lack podCIDRs some from this range; one for each family, the primary first")
	for _, t := range o.tasks {
		t.Flags(flags)
	}
	flags.StringVar(&o.leaseNamespace, "lease-namespace", "kube-system", "`namespace` of the Lease "+leaseName)
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

// prepare returns the tasks that are on.
func (o *options) prepare(cmd *cobra.Command) (api *kube.Client, tasks []task.Task, err error) {
	for _, t := range o.tasks {
		on, err := t.Check(o.Settings)
		if err != nil {
			return nil, nil, err
		}
		if on {
			tasks = append(tasks, t)
		}
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: o.logLevel})))
	klog.SetLogger(logr.Discard()) // what client-go logs reaches the problem list anyway
	config, err := kube.LoadConfig(o.kubeconfig, o.apiServer)
	if err != nil {
		return nil, nil, err
	}
	api, err = kube.NewClient(config)
	return api, tasks, err
}
