package ctl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/suggest"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(dropsCommand) }

// followInterval is how often --follow asks each node.
const followInterval = time.Second

type dropsOptions struct {
	follow, suggest, all bool
	namespace, pod       string
	output               *format
}

func dropsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drops",
		Short: "Show what policy refused, or would refuse in a dry run",
		Long: "Shows the latest refused connections, the oldest first. On a node it asks that node, and elsewhere " +
			"all nodes.\nWith -o json each line is one object. Exits with 1 only if a node does not answer.",
		Example: "  podwayctl drops --follow -n shop\n  podwayctl drops --pod shop/db-0 -o json\n" +
			"  podwayctl drops -n shop --suggest > allow.yaml",
		Args: cobra.NoArgs,
	}
	t, o, f := targetFlags(cmd), dropsOptions{output: outputFlag(cmd)}, cmd.Flags()
	f.Lookup("node").Usage = "`name` of the one node to ask"
	f.BoolVar(&o.all, "all", false, "ask every node, even on a node")
	f.BoolVarP(&o.follow, "follow", "f", false, "go on, and show a drop again when its count has grown")
	f.BoolVar(&o.suggest, "suggest", false, "print the NetworkPolicies that would admit what was refused")
	f.StringVarP(&o.namespace, "namespace", "n", "", "show only drops that have an end in this `namespace`")
	f.StringVar(&o.pod, "pod", "", "show only drops from or to this `[NAMESPACE/]NAME`")
	cmd.MarkFlagsMutuallyExclusive("follow", "suggest")
	cmd.MarkFlagsMutuallyExclusive("all", "node")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return o.run(cmd, *t) }
	return cmd
}

func (o dropsOptions) run(cmd *cobra.Command, t target) error {
	if namespace, name, qualified := strings.Cut(o.pod, "/"); qualified {
		if namespace == "" || name == "" || cmp.Or(o.namespace, namespace) != namespace {
			return fmt.Errorf("--pod %.320q must be NAME or NAMESPACE/NAME, in the namespace of --namespace", o.pod)
		}
		o.namespace, o.pod = namespace, name
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	nodes, err := dropSources(ctx, t, o.all)
	if err != nil {
		return err
	}
	defer nodes.close()
	for first := true; ; first = false {
		drops, failures := nodes.read(ctx, o.follow)
		if ctx.Err() != nil {
			return nil
		}
		drops = slices.DeleteFunc(drops, func(d status.Drop) bool { return !o.wants(d.From) && !o.wants(d.To) })
		if err := o.print(cmd, drops, first); err != nil {
			return err
		}
		if !o.follow || first && len(failures) == len(nodes) {
			return errors.Join(failures...)
		}
		for _, failure := range failures {
			cmd.PrintErrln(escape(failure.Error()))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
	}
}

func (o dropsOptions) wants(end status.DropEnd) bool {
	return (o.namespace == "" || o.namespace == end.Pod.Namespace) && (o.pod == "" || o.pod == end.Pod.Name)
}

func (o dropsOptions) print(cmd *cobra.Command, drops []status.Drop, first bool) error {
	switch {
	case o.suggest:
		policies, notes := suggest.Policies(drops)
		for _, note := range notes {
			cmd.PrintErrln(escape(note))
		}
		if *o.output == "json" {
			return jsonLines(cmd.OutOrStdout(), policies)
		}
		return suggest.WriteYAML(cmd.OutOrStdout(), policies)
	case *o.output == "json":
		return jsonLines(cmd.OutOrStdout(), drops)
	case len(drops) == 0 && !o.follow:
		cmd.PrintErrln("No drops are recorded.")
		return nil
	}
	return show(cmd, o.output, drops, func(p *page, drops []status.Drop) {
		if first {
			p.row("TIME", "VERDICT", "DIRECTION", "FROM", "TO", "PORT", "COUNT", "POLICY")
		}
		for _, d := range drops {
			showDrop(p, d)
		}
	})
}

func jsonLines[T any](out io.Writer, objects []T) error {
	encoder := json.NewEncoder(out)
	for _, object := range objects {
		if err := encoder.Encode(object); err != nil {
			return err
		}
	}
	return nil
}

func showDrop(p *page, d status.Drop) {
	verdict := cell{bad, "dropped"}
	if d.DryRun {
		verdict = cell{warning, "dry-run"}
	}
	port := d.Protocol
	if d.Port != 0 {
		port = fmt.Sprint(d.Port, "/", d.Protocol)
	}
	why := "the API does not show the pod, or its policies have just changed"
	if d.DeniedBy != "" {
		why = "denied by " + d.DeniedBy
	} else if len(d.IsolatedBy) > 0 {
		why = "isolated by " + join(d.IsolatedBy)
	}
	p.cells(slices.Concat([]cell{{plain, d.Time.Local().Format(time.DateTime)}, verdict},
		plainCells(d.Direction, d.From.String(), d.To.String(), port, fmt.Sprint(d.Count), why))...)
}
