package ctl

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

func init() { register(sessionCommand) }

func sessionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: session.Command, Short: "Answer another podwayctl on standard input and output",
		Hidden: true, Args: cobra.NoArgs,
	}
	var node session.Node
	localFlags(cmd, &node)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		signal.Ignore(syscall.SIGPIPE) // to clean up after a client that has gone
		return node.Serve(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
	}
	return cmd
}
