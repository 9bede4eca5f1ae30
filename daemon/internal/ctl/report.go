package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/report/archive"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/internal/owned"
)

type written struct {
	File  string `json:"file"`
	Bytes int    `json:"bytes"`
}

func init() { register(reportCommand) }

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [FILE]",
		Short: "Pack a node's state into an archive for a bug report",
		Long: "Writes a .tar.gz of a node's links, routes, rules, tables, leases and logs, and its Node; to standard " +
			"output if FILE is -.\n" +
			"On the node it needs neither the API server nor the daemon. It holds addresses and names, and no key " +
			"or token.",
		Example: "  podwayctl report\n  podwayctl report --node worker-2 worker-2.tar.gz",
		Args:    cobra.MaximumNArgs(1),
	}
	t, output := targetFlags(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := cmp.Or(append(args, time.Now().UTC().Format("podway-report-20060102-150405.tar.gz"))...)
		if path == "-" && isTerminal(cmd.OutOrStdout()) {
			return wrongCall("the archive is not text; redirect standard output, or name a file")
		}
		packed, missing, err := gatherReport(cmd.Context(), *t)
		if err != nil {
			return err
		}
		if path == "-" {
			_, err := cmd.OutOrStdout().Write(packed)
			return errors.Join(err, missing)
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_, err = file.Write(packed)
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			return fmt.Errorf("writing the report: %w", err)
		}
		err = show(cmd, output, written{path, len(packed)}, func(p *page, w written) {
			p.line(plain, "Wrote %s (%d bytes).", w.File, w.Bytes)
		})
		return errors.Join(err, missing)
	}
	return cmd
}

// gatherReport adds what the API server has to what the node gives. If only the node fails, as it does while the
// daemon crash-loops, there is still an archive, and missing says what it lacks.
func gatherReport(ctx context.Context, t target) (packed []byte, missing, err error) {
	packed, nodeErr := askTarget(ctx, t, session.Report, session.None{})
	if t.node == "" {
		return packed, nil, nodeErr
	}
	api, err := t.API()
	if err != nil {
		return packed, nil, nodeErr
	}
	files := archive.Files{}
	if nodeErr == nil {
		files, err = archive.Unpack(packed)
		if err != nil {
			return nil, nil, fmt.Errorf("reading the node's archive: %w", err)
		}
	}
	object, err := api.Core.Get().Resource("nodes").Name(t.node).SetHeader("Accept", "application/json").
		Param("pretty", "true").Timeout(access.Timeout).DoRaw(ctx)
	if err != nil && nodeErr != nil {
		return nil, nil, nodeErr
	}
	files.Add("kubernetes-node.json", object, err)
	addLogs(ctx, files, api, t)
	if nodeErr != nil {
		files.Add("the node's state", nil, nodeErr)
		missing = fmt.Errorf("the report has only the Node and the daemon's log: %w\n"+
			"for the rest, run \"%s/podwayctl report\" on the node", nodeErr, owned.CNIBinDir)
	}
	packed, err = files.Pack()
	return packed, missing, err
}

func addLogs(ctx context.Context, files archive.Files, api access.API, t target) {
	pods, err := api.DaemonPods(ctx, t.Namespace, t.node)
	files.Add("podwayd.log", nil, err)
	for _, pod := range pods {
		log, err := api.DaemonLog(ctx, pod, false)
		files.Add("podwayd.log", log, err)
		if slices.ContainsFunc(pod.Status.ContainerStatuses, hasRestarted) {
			log, err = api.DaemonLog(ctx, pod, true)
			files.Add("podwayd-previous.log", log, err)
		}
	}
}

func hasRestarted(c corev1.ContainerStatus) bool { return c.RestartCount > 0 }
