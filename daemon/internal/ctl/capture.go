package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/access"
	"github.com/podway/podway/daemon/internal/ctl/session"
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
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if isTerminal(cmd.OutOrStdout()) {
			return errors.New(`a capture is not text; redirect standard output, or pipe it to "tcpdump -nr -"`)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		pod, node, err := locatePod(ctx, *t, args[0])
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

// locatePod returns how the pod's node knows it, and that node, or "" for this machine.
func locatePod(ctx context.Context, t target, given string) (pod, node string, err error) {
	_, statErr := os.Stat(t.Local.DataDir)
	onNode := statErr == nil && t.Exec+t.Kubeconfig+t.Context == ""
	if t.node != "" || onNode {
		return given, t.node, nil
	}
	if _, err := netip.ParseAddr(given); err == nil {
		return "", "", errors.New("say with --node which node has that address, or give the pod's name")
	}
	api, err := t.API()
	if err != nil {
		return "", "", fmt.Errorf("%w; say with --node where the pod runs", err)
	}
	namespace, name, qualified := strings.Cut(given, "/")
	if !qualified {
		namespace, name = api.Namespace, given
	}
	pod = namespace + "/" + name
	var object corev1.Pod
	err = api.Core.Get().Namespace(namespace).Resource("pods").Name(name).Timeout(access.Timeout).Do(ctx).Into(&object)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("finding the pod %.320q: %w", pod, err)
	case object.Spec.NodeName == "":
		return "", "", fmt.Errorf("the pod %s is on no node yet", pod)
	case object.Spec.HostNetwork:
		return "", "", fmt.Errorf("the pod %s is on its node's network; run tcpdump on %s", pod, object.Spec.NodeName)
	}
	return pod, object.Spec.NodeName, nil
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
