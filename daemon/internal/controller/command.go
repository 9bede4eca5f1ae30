package controller

import (
	"context"
	"errors"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/podway/podway/daemon/internal/controller/allocator"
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
	logLevel              slog.Level
	tasks                 []task.Task
}

// Command returns the command "controller".
func Command() *cobra.Command {
	o := &options{tasks: allTasks()}
	cmd := o.command("controller", "Run the cluster-wide tasks",
		"Runs the tasks that its flags turn on. Several may run, and one of them leads.")
	namespace := cmd.Flags().String("lease-namespace", "kube-system", "`namespace` of the Lease "+leaseName)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, tasks, err := o.prepare(cmd)
		if err != nil {
			return err
		}
		if len(tasks) == 0 {
			slog.Warn("no flag turns a task on, so there is nothing to do; see podwayd controller --help")
		}
		candidate := election.Candidate{API: api, Namespace: *namespace, Name: leaseName}
		candidate.Run(cmd.Context(), func(ctx context.Context) { lead(ctx, api, o.Settings, tasks) })
		return nil
	}
	return cmd
}

// AllocateRangesCommand returns the command "allocate-ranges", which is one task of the controller with no election.
func AllocateRangesCommand() *cobra.Command {
	o := &options{tasks: []task.Task{&allocator.Task{}}}
	cmd := o.command("allocate-ranges", "Give each Node without a pod range a free one",
		"Give each Node without a pod range a free one from --cluster-cidr, clear of service ranges and node "+
			"addresses.\nRun one for a cluster, and only where no controller manager assigns ranges.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, tasks, err := o.prepare(cmd)
		if err == nil {
			lead(cmd.Context(), api, o.Settings, tasks)
		}
		return err
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := flagvalue.FromEnvironment(cmd.Flags()); err != nil || len(o.ClusterCIDRs) > 0 {
			return err
		}
		return errors.New("--cluster-cidr is missing; give the range to cut pod ranges from, such as 10.244.0.0/16")
	}
	return cmd
}

func (o *options) command(name, short, long string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Long: long, Args: cobra.NoArgs, SilenceUsage: true}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return flagvalue.FromEnvironment(cmd.Flags()) }
	flags := cmd.Flags()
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
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	return cmd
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
