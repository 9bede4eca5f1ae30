package ctl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
)

// jobs are the headings of --help, each with its commands.
var jobs = []struct {
	title    string
	commands []string
}{
	{"See the network:", []string{"status", "peers", "leases", "ranges", "services"}},
	{"See the traffic:", []string{"flows", "map", "drops", "capture"}},
	{"Find a fault:", []string{"check", "explain", "report"}},
	{"Handle an incident:", []string{"isolate", "disconnect", "rotate-key"}},
	{"Move in and out:", []string{"demo", "preflight", "migrate", "uninstall"}},
}

// groupByJob puts root's commands under the headings, in the order of jobs.
func groupByJob(root *cobra.Command) {
	cobra.EnableCommandSorting = false
	for _, job := range jobs {
		root.AddGroup(&cobra.Group{ID: job.title, Title: job.title})
		for _, name := range job.commands {
			if cmd, _, err := root.Find([]string{name}); err == nil { // some exist only on Linux
				cmd.GroupID = job.title
				root.RemoveCommand(cmd)
				root.AddCommand(cmd)
			}
		}
	}
}

// errProblem ends a command that has shown a problem, so nothing is left to say.
var errProblem = errors.New("a problem was found")

func failIf(problem bool) error {
	if problem {
		return errProblem
	}
	return nil
}

// usageError is a wrong call that a command has found itself.
type usageError struct{ error }

func wrongCall(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// runError is a failure of a command that was called rightly. Any other error is a wrong call: cobra
// refuses unknown commands, flags and arguments before a command runs.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

func exitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(runError)) && !errors.As(err, new(usageError)):
		return 1
	}
	return 2
}

// applyGrammar gives a command what all commands share: the checks of the common flags, and the exit status.
func applyGrammar(cmd *cobra.Command) {
	run := cmd.RunE
	if run == nil { // it has Run, and cannot fail
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkCommonFlags(cmd); err != nil {
			return err
		}
		if err := run(cmd, args); err != nil {
			return runError{err}
		}
		return nil
	}
	if cmd.ValidArgsFunction == nil && cmd.Name() != "report" { // whose argument is a file
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
}

func checkCommonFlags(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, name := range []string{"namespace", "pod", "node"} {
		// An unset shell variable must not widen a command to everything.
		if flags.Changed(name) && slices.Contains([]string{"", "[]"}, flags.Lookup(name).Value.String()) {
			return fmt.Errorf("--%s is empty; give a name, or leave the flag out", name)
		}
	}
	nodes, _ := flags.GetStringSlice("node")
	if node, _ := flags.GetString("node"); node != "" {
		nodes = []string{node}
	}
	for _, node := range nodes {
		if err := access.CheckNodeName(node); err != nil {
			return err
		}
	}
	if exec, _ := flags.GetString("exec"); exec != "" {
		return access.CheckExec(exec)
	}
	return nil
}
