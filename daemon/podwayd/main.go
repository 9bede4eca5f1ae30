// Podwayd is Podway's node daemon. It routes the node's pods to all others,
// installs the plugins, and repairs what it owns.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/podway/podway/daemon/internal/agent"
	"github.com/podway/podway/daemon/internal/controller"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	installTool()
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "podwayd:", err)
		os.Exit(1)
	}
}

// installTool puts podwayctl on the node if this is the DaemonSet's pod. That comes before the flags are read, since
// the tool is needed most where the daemon cannot start.
func installTool() {
	folder := os.Getenv(owned.Variable("cni-bin-dir"))
	if folder == "" || os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return
	}
	if err := install.Tool(folder); err != nil {
		fmt.Fprintln(os.Stderr, "podwayd:", err)
	}
}

func command() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "podwayd",
		Short: "Podway's node daemon",
		Long: "podwayd routes this node's pods to all others, installs the CNI plugins, and repairs what it owns.\n" +
			"Each flag can also be set in the environment: --node-name as PODWAY_NODE_NAME, and so on.",
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := o.config(cmd.Flags())
			if err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.logLevel})))
			klog.SetLogger(logr.Discard()) // what client-go logs reaches the problem list anyway
			stayLean(cfg.UsesWireGuard())
			return agent.Run(cmd.Context(), cfg)
		},
	}
	o.define(root.Flags())
	root.AddCommand(controller.Command())
	return root
}

// stayLean trades a little CPU for memory, unless the operator has tuned the
// runtime. With encryption the daemon may carry packets, and needs every core.
func stayLean(encrypt bool) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	if os.Getenv("GOMAXPROCS") == "" && !encrypt {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	}
}
