// Package ctl is podwayctl's commands: their flags, and how their answers are
// shown. The work is done by the packages below it.
package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/podway/podway/internal/version"
)

// commands has a constructor for each command. A command is one file, whose init function calls register.
// One that works only on a node has a name that ends in _linux.go, so that podwayctl builds for macOS and Windows.
var commands []func() *cobra.Command

func register(command func() *cobra.Command) { commands = append(commands, command) }

// Main runs the command line and returns the exit status.
func Main() int {
	klog.SetLogger(logr.Discard()) // client-go logs the errors that it also returns
	root := rootCommand(strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"))
	err := root.Execute()
	if err != nil && !errors.Is(err, errProblem) {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintf(os.Stderr, "%s: %s\n", root.DisplayName(), escape(strings.TrimSpace(line)))
		}
	}
	return exitStatus(err)
}

func rootCommand(program string) *cobra.Command {
	root := &cobra.Command{
		Use: "podwayctl", Short: "The operator's tool for Podway", Version: version.String(), SilenceUsage: true,
		SilenceErrors: true,
		Long: "The operator's tool for Podway.\n" +
			"On a node, a listing shows that node, and elsewhere the cluster; --node and --all choose.\n" +
			"Every command exits with 1 when it fails or finds a problem, and with 2 when it is called wrongly.",
	}
	for _, command := range commands {
		cmd := command()
		applyGrammar(cmd)
		root.AddCommand(cmd)
	}
	groupByJob(root)
	switch program {
	case "kubectl_complete-podway": // kubectl runs this name to complete a plugin's arguments
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	case "kubectl-podway":
		const name = "kubectl podway"
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: name}
		for _, cmd := range root.Commands() {
			cmd.Example = strings.ReplaceAll(cmd.Example, "  podwayctl ", "  "+name+" ")
		}
	}
	return root
}

// interruptible ends at the first Ctrl-C, so that the command can clean up. The second one kills.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
