package ctl

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/uninstall"
	"github.com/podway/podway/internal/owned"
)

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove all of Podway from this node",
		Long: "Removes Podway's links, routes, rules, nftables tables, eBPF programs and files from this node.\n" +
			"Running pods lose their network. It refuses while podwayd runs, and can be run again.",
		Example: "  podwayctl uninstall\n  podwayctl uninstall --cni-bin-dir /var/lib/rancher/k3s/data/cni",
		Args:    cobra.NoArgs,
	}
	var node uninstall.Node
	folderFlag(cmd, &node.CNIConfDir, "cni-conf-dir", owned.CNIConfDir, "where "+owned.Conflist+" lies")
	folderFlag(cmd, &node.CNIBinDir, "cni-bin-dir", owned.CNIBinDir, "where the plugins lie")
	folderFlag(cmd, &node.DataDir, "data-dir", owned.DataDir, "the daemon's data folder")
	folderFlag(cmd, &node.SysctlDir, "sysctl-dir", "/proc/sys/net", "where the host's /proc/sys/net can be written")
	stay := cmd.Flags().Bool("stay", false, "afterwards wait for SIGTERM, as a DaemonSet's container must")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		if self, err := os.Executable(); err == nil {
			node.PluginDir = filepath.Dir(self)
		}
		outcome, err := node.Run()
		err = errors.Join(err, show(cmd, output, outcome, func(p *page, u uninstall.Outcome) {
			for _, what := range u.Removed {
				p.line(plain, "removed %s", what)
			}
			for _, path := range u.Missing {
				p.line(warning, "There was no %s. If podwayd used another folder, run this again with it.", path)
			}
			if err == nil && len(u.Missing) == 0 {
				p.line(good, "Nothing of Podway's is left on this node.")
			}
		}))
		if err == nil && *stay {
			<-ctx.Done()
		}
		return err
	}
	return cmd
}
