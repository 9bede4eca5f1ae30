package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/daemon/internal/ctl/observe/flows"
	"github.com/podway/podway/daemon/internal/ctl/observe/suggest"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(dropsCommand) }

type dropsOptions struct {
	follow, suggest bool
	chosen          *selection
	since           since
	output          *format
}

// since is the value of --since. Its time is zero if the flag is not given.
type since struct {
	text string
	time time.Time
}

func (s *since) String() string { return s.text }
func (s *since) Type() string   { return "time" }

func (s *since) Set(text string) error {
	s.text = text
	if ago, err := time.ParseDuration(text); err == nil && ago > 0 {
		s.time = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime} { // the second is that of the table
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			s.time = at
			return nil
		}
	}
	return errors.New("it must be a duration such as 90s or 2h, or a time such as 2026-03-02T09:14:00Z")
}

func dropsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drops",
		Short: "Show what policy refused, or would refuse in a dry run",
		Long: "Shows the latest refused connections, the oldest first. On a node it asks that node, and elsewhere " +
			"all nodes.\nWith -o json each line is one object. Exits with 1 only if a node does not answer.",
		Example: "  podwayctl drops --follow -n shop\n  podwayctl drops --pod shop/db-0 --since 10m -o json\n" +
			"  podwayctl drops -n shop --suggest > allow.yaml",
		Args: cobra.NoArgs,
	}
	t, f := listingFlags(cmd), cmd.Flags()
	o := dropsOptions{chosen: podFlags(t, "drops"), output: outputFlag(cmd)}
	f.BoolVarP(&o.follow, "follow", "f", false, "go on, and show a drop again when its count has grown")
	f.BoolVar(&o.suggest, "suggest", false, "print the NetworkPolicies that would admit what was refused")
	f.Var(&o.since, "since", "show only drops newer than this: a duration such as 10m, or an RFC 3339 time")
	cmd.MarkFlagsMutuallyExclusive("follow", "suggest")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return o.run(cmd, *t) }
	return cmd
}

func (o dropsOptions) run(cmd *cobra.Command, t target) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	nodes, err := t.nodes(ctx)
	if err != nil {
		return err
	}
	return flows.ReadDrops(ctx, nodes, o.chosen.Ref, o.follow, warn(cmd), func(answer flows.Drops, first bool) error {
		for _, note := range answer.Notes {
			cmd.PrintErrln(escape(note))
		}
		drops := answer.Drops
		if first && len(drops) == 0 {
			if err := o.chosen.mustExist(ctx, nodes); err != nil {
				return err
			}
		}
		drops = slices.DeleteFunc(drops, func(d status.Drop) bool { return d.Time.Before(o.since.time) })
		slices.SortFunc(drops, func(a, b status.Drop) int { return a.Time.Compare(b.Time) })
		if o.suggest {
			policies, notes := suggest.Policies(drops, nodeAddresses(ctx, t, nodes.Names))
			return printPolicies(cmd, o.output, policies, notes)
		}
		return o.print(cmd, drops, first)
	})
}

// warn prints an error that does not end the command.
func warn(cmd *cobra.Command) func(error) {
	return func(err error) { cmd.PrintErrln(escape(err.Error())) }
}

// nodeAddresses returns the addresses of all nodes, as the first of the named nodes that answers knows them.
func nodeAddresses(ctx context.Context, t target, names []string) (addrs []netip.Addr) {
	for _, t.node = range names {
		self, selfErr := askTarget(ctx, t, session.Status, session.None{})
		peers, peersErr := askTarget(ctx, t, session.Peers, nil)
		if selfErr != nil || peersErr != nil {
			continue // the command's own question has failed there too, and says why
		}
		for _, peer := range peers {
			addrs = append(addrs, peer.Addresses...)
		}
		return append(addrs, self.Underlay.Addresses...)
	}
	return nil
}

func printPolicies(cmd *cobra.Command, output *format, policies []*networkingv1.NetworkPolicy, notes []string) error {
	for _, note := range notes {
		cmd.PrintErrln(escape(note))
	}
	if *output == "json" {
		return jsonLines(cmd.OutOrStdout(), policies)
	}
	return suggest.WriteYAML(cmd.OutOrStdout(), policies)
}

func (o dropsOptions) print(cmd *cobra.Command, drops []status.Drop, first bool) error {
	switch {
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

func describePort(port uint16, protocol string) string {
	if port == 0 {
		return protocol
	}
	return fmt.Sprint(port, "/", protocol)
}

func showDrop(p *page, d status.Drop) {
	verdict := cell{bad, "dropped"}
	if d.DryRun {
		verdict = cell{warning, "dry-run"}
	}
	port := describePort(d.Port, d.Protocol)
	why := cmp.Or(d.Cause().Policy(), "the API does not show the pod, or its policies have just changed")
	p.cells(slices.Concat([]cell{{plain, d.Time.Local().Format(time.DateTime)}, verdict},
		plainCells(d.Direction, d.From.String(), d.To.String(), port, fmt.Sprint(d.Count), why))...)
}
