package ctl

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/observe/flowmap"
	"github.com/podway/podway/daemon/internal/ctl/observe/flows"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(mapCommand) }

type mapOptions struct {
	target *target
	chosen *selection
	since  since
	out    string
	port   uint16
}

func mapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "map",
		Short: "Draw who talks to whom, in a browser",
		Long: "Serves a page on loopback that draws the recorded flows by workload, and follows new ones.\n" +
			"The address that it prints holds a secret. With --out it writes the page as one file instead.\n" +
			"The nodes need --flows, or the chart's flows.enabled.",
		Example: "  podwayctl map\n  podwayctl map -n shop --since 2h --out shop.html\n" +
			"  podwayctl map --port 8080   # on a node, behind ssh -L 8080:127.0.0.1:8080",
		Args: cobra.NoArgs,
	}
	o, f := &mapOptions{target: listingFlags(cmd)}, cmd.Flags()
	o.chosen = podFlags(o.target, "flows")
	f.Var(&o.since, "since", "leave out flows older than this: a duration such as 2h, or an RFC 3339 time")
	f.StringVar(&o.out, "out", "", "write the page to this `file`, and end")
	f.Uint16Var(&o.port, "port", 0, "TCP `port` on loopback (default: a free one)")
	cmd.MarkFlagsMutuallyExclusive("out", "port")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return o.run(cmd) }
	return cmd
}

func (o *mapOptions) run(cmd *cobra.Command) error {
	if cmd.Flags().Changed("out") && o.out == "" {
		return wrongCall("--out is empty; give a file, or leave the flag out")
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	nodes, err := o.target.nodes(ctx)
	if err != nil {
		return err
	}
	// A pod that has gone is still a good name while its flows are recorded.
	if unknown := o.chosen.mustExist(ctx, nodes); unknown != nil {
		if answer, _ := flows.Gather(ctx, nodes, status.FlowQuery{Pod: o.chosen.Ref}); len(answer.Flows) == 0 {
			return unknown
		}
	}
	m := flowmap.Map{Source: o.read, Since: o.since.time, NodeAddresses: nodeAddresses(ctx, *o.target, nodes.Names)}
	if o.out != "" {
		return o.save(ctx, cmd, m)
	}
	server, err := m.Listen(o.port)
	if err != nil {
		return err
	}
	// No browser is started, since other users could read the secret in its command line.
	cmd.PrintErrln("Open this address in a browser. Whoever has it can see the flows. Ctrl-C ends the map.")
	fmt.Fprintln(cmd.OutOrStdout(), server.URL())
	return server.Serve(ctx)
}

func (o *mapOptions) save(ctx context.Context, cmd *cobra.Command, m flowmap.Map) error {
	var page bytes.Buffer
	missing, err := m.Save(ctx, &page)
	if err != nil {
		return err
	}
	if err := os.WriteFile(o.out, page.Bytes(), 0o600); err != nil {
		return err
	}
	cmd.PrintErrf("Wrote %s. It holds the names and addresses of the flows.\n", escape(o.out))
	return missing
}

// read is the map's source. It lists the nodes anew for each call.
func (o *mapOptions) read(ctx context.Context, since time.Time, follow bool, deliver func(status.FlowAnswer)) error {
	nodes, err := o.target.nodes(ctx)
	if err != nil {
		return err
	}
	query := status.FlowQuery{Since: since, Pod: o.chosen.Ref}
	if !follow {
		answer, err := flows.Gather(ctx, nodes, query)
		deliver(answer)
		return err
	}
	note := func(err error) {
		deliver(status.FlowAnswer{Notes: []string{fmt.Sprintf("At %s, %v", time.Now().Format(time.TimeOnly), err)}})
	}
	return flows.Follow(ctx, nodes, query, note, func(answer status.FlowAnswer, _ bool) error {
		deliver(answer)
		return nil
	})
}
