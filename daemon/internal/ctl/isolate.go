package ctl

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(isolateCommand) }

func isolateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "isolate [--undo] NAMESPACE/POD",
		Short: "Cut a pod off from everything but its own node",
		Long: "Drops all packets to and from a pod, on open connections too. The pod keeps running, and its node " +
			"can still\nopen connections to it, for probes. It lasts until --undo or the pod's end.\n" +
			"On the pod's node it needs no API server and no daemon. Elsewhere the API server says where the " +
			"pod runs.\nExits with 1 if the pod is not isolated, or if a ruleset flush or a reboot would lift that.",
		Example: "  podwayctl isolate shop/web-0\n  podwayctl isolate --undo shop/web-0",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return wrongCall(`isolate takes one pod, as in "isolate shop/web-0", and got %s`,
					count(len(args), "argument"))
			}
			return nil
		},
	}
	undo := cmd.Flags().Bool("undo", false, "end the pod's isolation")
	t, output := targetFlags(cmd), outputFlag(cmd)
	cmd.Flags().Lookup("node").Usage = "`name` of the pod's node (default: this machine, or as the API server says)"
	chosen := namespaceFlags(t, "`namespace` of a pod that is given by its name alone")
	cmd.ValidArgsFunction = completePods(t)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pod, err := parsePod(args[0], chosen.Namespace)
		if err != nil {
			return err
		}
		if pod.Namespace == "" {
			return wrongCall("give the pod's namespace too, as in default/%s", pod.Name)
		}
		_, t.node, err = locatePod(cmd.Context(), *t, pod.String(), "it can be cut off only with the whole node")
		if err != nil {
			return err
		}
		if *undo {
			return undoIsolation(cmd, *t, output, pod)
		}
		cutOff, err := askTarget(cmd.Context(), *t, session.Isolate, pod)
		if err != nil {
			return err
		}
		return showAndJudge(cmd, output, cutOff, showIsolation, len(cutOff.Weaknesses) > 0)
	}
	return cmd
}

func showIsolation(p *page, c status.CutOff) {
	p.line(good, "The pod %s (%s) is isolated. Only its own node reaches it.", c.Pod, join(c.Addresses))
	p.line(plain, "It stays in its Services while its probes pass. Change its labels to take it out of them.")
	for _, weakness := range c.Weaknesses {
		p.item(warning, "Warning", "The pod is isolated, but "+weakness+".")
	}
}

// undone is the answer of --undo.
type undone struct {
	Pod         status.Ref `json:"pod"`
	WasIsolated bool       `json:"wasIsolated"`
}

func undoIsolation(cmd *cobra.Command, t target, output *format, pod status.Ref) error {
	wasIsolated, err := askTarget(cmd.Context(), t, session.UndoIsolate, pod)
	if err != nil {
		return err
	}
	return show(cmd, output, undone{pod, wasIsolated}, func(p *page, u undone) {
		if u.WasIsolated {
			p.line(good, "The pod %s is no longer isolated.", u.Pod)
		} else {
			p.line(plain, "The pod %s was not isolated.", u.Pod)
		}
	})
}

// describeCutOff is a line of "podwayctl status".
func describeCutOff(c status.CutOff) string {
	return c.Pod.String() + ", by podwayctl isolate since " + c.Since.Local().Format(time.DateTime)
}
