package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/session"
)

type written struct {
	File  string `json:"file"`
	Bytes int    `json:"bytes"`
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [FILE]",
		Short: "Pack a node's state into an archive for a bug report",
		Long: "Writes a .tar.gz of a node's links, routes, rules, tables, leases and plugin log; to standard output " +
			"if FILE is -.\n" +
			"On the node it needs neither the API server nor the daemon. It holds addresses and names, and no key " +
			"or token.",
		Example: "  podwayctl report\n  podwayctl report --node worker-2 worker-2.tar.gz",
		Args:    cobra.MaximumNArgs(1),
	}
	ask, output := nodeFlags(cmd, session.Report), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := cmp.Or(append(args, time.Now().UTC().Format("podway-report-20060102-150405.tar.gz"))...)
		if path == "-" && isTerminal(cmd.OutOrStdout()) {
			return errors.New("the archive is not text; redirect standard output, or name a file")
		}
		archive, err := ask(session.None{})
		if err != nil {
			return err
		}
		if path == "-" {
			_, err := cmd.OutOrStdout().Write(archive)
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_, err = file.Write(archive)
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			return fmt.Errorf("writing the report: %w", err)
		}
		return show(cmd, output, written{path, len(archive)}, func(p *page, w written) {
			p.line(plain, "Wrote %s (%d bytes).", w.File, w.Bytes)
		})
	}
	return cmd
}
