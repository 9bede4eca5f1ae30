// Package demo is "podwayctl demo": a three-node pod network in namespaces that
// end with the process. It changes nothing outside them.
package demo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/podway/podway/internal/lab"
)

// Command returns the subcommand.
func Command() *cobra.Command {
	var shell bool
	var mapFile string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a three-node pod network in throw-away namespaces",
		Long: "Makes three nodes, the third behind a router, runs podwayd on each and adds a pod to each.\n" +
			"It shows who reaches whom, and then how an overlap with a service range is refused.\n" +
			"It needs no root where user namespaces are allowed, and exits 1 if a promise fails.",
		Example: "  podwayctl demo\n  podwayctl demo --shell\n  podwayctl demo --map map.html",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&shell, "shell", false, "keep the lab open, in a shell")
	cmd.Flags().StringVar(&mapFile, "map", "", "also run a small shop, and write its map to this `file`; needs root")
	output := cmd.Flags().StringP("output", "o", "text", "`format`: text or json")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *output != "text" && *output != "json" {
			return fmt.Errorf("--output is %q, and must be text or json", *output)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if mapFile != "" && os.Geteuid() != 0 {
			return errors.New("--map needs root, since flows are counted in eBPF")
		}
		podwayd, err := findDaemon()
		if err == nil {
			err = lab.Enter()
		}
		if err != nil {
			return err
		}
		// The first process of a PID namespace takes all others with it.
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		go func() {
			<-interrupts
			os.Exit(128 + int(syscall.SIGINT))
		}()
		d := &demo{out: cmd.OutOrStdout(), json: *output == "json", podwayd: podwayd, shell: shell, mapFile: mapFile}
		return d.run()
	}
	return cmd
}

func findDaemon() (string, error) {
	if self, err := os.Executable(); err == nil {
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), "podwayd")); err == nil {
			return beside, nil
		}
	}
	path, err := exec.LookPath("podwayd")
	if err != nil {
		return "", errors.New("the demo needs podwayd, podway and podway-ipam beside podwayctl or on PATH; \"make " +
			"build\" makes all four")
	}
	return path, nil
}
