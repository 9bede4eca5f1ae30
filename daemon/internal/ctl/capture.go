package ctl

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

func init() { register(captureCommand) }

func captureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture POD",
		Short: "Write a pod's packets to standard output, for tcpdump or Wireshark",
		Long: "Writes both directions of a pod's packets as a pcap stream, on the fast path or not, until it is " +
			"interrupted or the pod goes.\n" +
			"POD is NAMESPACE/NAME, NAME or one of its addresses. Away from a node, the API server says where a " +
			"named pod runs.",
		Example: "  podwayctl capture shop/web-0 | tcpdump -nr -\n" +
			"  podwayctl capture 10.244.2.7 --node worker-2 > web.pcap",
		Args: cobra.ExactArgs(1),
	}
	t := targetFlags(cmd)
	cmd.ValidArgsFunction = completePods(t)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if isTerminal(cmd.OutOrStdout()) {
			return wrongCall(`a capture is not text; redirect standard output, or pipe it to "tcpdump -nr -"`)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		pod, node, err := locatePod(ctx, *t, args[0], "run tcpdump on")
		if err != nil {
			return err
		}
		client, err := t.Dial(ctx, node)
		if err != nil {
			return err
		}
		defer client.Close()
		lease, err := session.OpenCapture.Call(ctx, client, pod)
		if err != nil {
			return err
		}
		cmd.PrintErrf("Capturing %s on %s.\n", join(lease.Addresses), lease.Link)
		return copyCapture(ctx, client, cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	return cmd
}

// copyCapture goes on until ctx ends or the pod goes.
func copyCapture(ctx context.Context, client *session.Client, out, notes io.Writer) error {
	for {
		// The call that meets an interrupt, and the one after it, bring the last packets.
		last := ctx.Err() != nil
		chunk, err := session.ReadCapture.Call(context.WithoutCancel(ctx), client, session.None{})
		if err != nil && ctx.Err() != nil { // the interrupt has reached the transport too
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := out.Write(chunk.Pcap); err != nil {
			return fmt.Errorf("writing the capture: %w", err)
		}
		if chunk.Dropped > 0 {
			fmt.Fprintf(notes, "%d packets are missing: they came faster than they were read.\n", chunk.Dropped)
		}
		if chunk.Ended {
			fmt.Fprintln(notes, "The pod has gone.")
		}
		if chunk.Ended || last {
			return nil
		}
	}
}
