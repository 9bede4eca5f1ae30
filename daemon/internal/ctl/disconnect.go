package ctl

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(disconnectCommand) }

func disconnectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "disconnect",
		Short: "End the open connections that the policies would refuse now",
		Long: "A policy judges only new connections. This ends those that were opened before it changed, also " +
			"through a Service.\nOn a node it works on that node, and elsewhere on all nodes. Exits with 1 if a " +
			"node does not answer,\nor if --dry-run finds a connection.",
		Example: "  podwayctl disconnect --dry-run\n  podwayctl disconnect -n shop\n" +
			"  podwayctl disconnect --pod shop/db-0",
		Args: cobra.NoArgs,
	}
	t, output := listingFlags(cmd), outputFlag(cmd)
	chosen := podFlags(t, "connections")
	dryRun := cmd.Flags().Bool("dry-run", false, "only list the connections")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request := status.Disconnect{Namespace: chosen.Namespace, Pod: chosen.Name, DryRun: *dryRun}
		ended, err := gather(t, session.Disconnect, request, func(status.Connections) bool { return true })
		if err == nil && len(ended.found) == 0 {
			err = chosen.mustExist(cmd.Context(), ended.nodes)
		}
		if err != nil {
			return err
		}
		found := []status.Connections{}
		for _, connections := range ended.found {
			found = append(found, connections.value)
		}
		err = show(cmd, output, found, func(p *page, found []status.Connections) { showConnections(p, found, *dryRun) })
		return cmp.Or(err, ended.failure, failIf(*dryRun && len(found) > 0))
	}
	return cmd
}

func showConnections(p *page, found []status.Connections, dryRun bool) {
	if len(found) == 0 {
		p.line(good, "The policies allow every open connection.")
		return
	}
	p.row("NODE", "REFUSED AT", "FROM", "TO", "PORT", "DIALLED", "COUNT")
	for _, c := range found {
		dialled := ""
		if c.Dialled.IsValid() {
			dialled = c.Dialled.String()
		}
		p.row(c.Node, c.Direction, c.From.String(), c.To.String(), describePort(c.Port, c.Protocol), dialled,
			fmt.Sprint(c.Count))
	}
	p.gap()
	if dryRun {
		p.line(warning, "The policies would refuse these connections. Without --dry-run they are ended.")
	} else {
		p.line(good, "These connections are ended.")
	}
}
