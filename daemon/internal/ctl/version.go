package ctl

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/podway/podway/internal/version"
)

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func init() { register(versionCommand) }

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Show the version of podwayctl",
		Long:    "Shows the version of this program. \"status --all\" shows that of each node.",
		Example: "  podwayctl version\n  podwayctl version -o json",
		Args:    cobra.NoArgs,
	}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		this := build{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return show(cmd, output, this, func(p *page, b build) {
			p.line(plain, "podwayctl %s (%s, %s)", b.Version, b.Go, b.Platform)
		})
	}
	return cmd
}
