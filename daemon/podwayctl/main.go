// Podwayctl is the operator's tool for Podway, and its demo.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/demo"
	"github.com/podway/podway/internal/version"
)

func main() {
	root := &cobra.Command{Use: "podwayctl", Short: "The operator's tool for Podway", Version: version.String(), SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(demo.Command())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "podwayctl:", err)
		os.Exit(1)
	}
}
