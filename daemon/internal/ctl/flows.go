package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/observe/flows"
	"github.com/podway/podway/daemon/internal/ctl/observe/suggest"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(flowsCommand) }

type flowsOptions struct {
	*target
	query           status.FlowQuery
	follow, suggest bool
	output          *format
}

func flowsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "Show who has talked to whom, and how much",
		Long: "Sums the connections of pods by workload, the busiest first. It needs the chart's flows.enabled.\n" +
			"With -o json each line is one object, and keeps each pod. Standard error says what was not counted.\n" +
			"Exits with 1 if a node does not answer, or has flows off and no history.",
		Example: "  podwayctl flows -n shop --since 1h\n  podwayctl flows --to svc/shop/db\n" +
			"  podwayctl flows --to 203.0.113.7 -o json\n  podwayctl flows --verdict denied --follow\n" +
			"  podwayctl flows -n shop --suggest > allow.yaml",
		Args: cobra.NoArgs,
	}
	o, f := &flowsOptions{target: listingFlags(cmd), output: outputFlag(cmd)}, cmd.Flags()
	chosen, newerThan := podFlags(o.target, "flows"), &since{}
	f.Var(newerThan, "since", "only flows newer than this: a duration such as 10m, or an RFC 3339 time")
	o.filterFlags()
	f.BoolVarP(&o.follow, "follow", "f", false, "go on, and show what is new")
	f.BoolVar(&o.suggest, "suggest", false, "print the NetworkPolicies that admit what was seen")
	cmd.MarkFlagsMutuallyExclusive("follow", "suggest")
	cmd.RunE = func(*cobra.Command, []string) error {
		o.query.Pod, o.query.Since = chosen.Ref, newerThan.time
		return o.run()
	}
	return cmd
}

func (o *flowsOptions) filterFlags() {
	f, q := o.cmd.Flags(), &o.query
	const ends = ": a pod or workload, node/NAME, an address or a range"
	f.Func("from", "only flows from this `client`"+ends, func(text string) (err error) {
		q.From, err = flows.ParseEnd(text)
		if err == nil && q.From.Service != (status.Ref{}) && q.From.Pod == (status.Ref{}) {
			return errors.New("a Service opens no connection; name its workload")
		}
		return err
	})
	f.Func("to", "only flows to this `server`"+ends+", svc/NAME or a domain name", func(text string) (err error) {
		q.To, err = flows.ParseEnd(text)
		return err
	})
	f.Func("port", "only flows to this `PORT[/PROTOCOL]` of a backend or a Service", func(text string) (err error) {
		q.Port, q.Protocol, err = flows.ParsePort(text)
		return err
	})
	const verdicts = "allowed, denied, dry-run, refused or unanswered"
	f.Func("verdict", "only flows with these `verdicts`: "+verdicts, func(text string) error {
		for verdict := range strings.SplitSeq(text, ",") {
			if !slices.Contains(status.Verdicts, status.Verdict(verdict)) {
				return errors.New("it must be " + verdicts)
			}
			q.Verdicts = append(q.Verdicts, status.Verdict(verdict))
		}
		return nil
	})
	_ = o.cmd.RegisterFlagCompletionFunc("from", completePods(o.target))
	_ = o.cmd.RegisterFlagCompletionFunc("to", completeEnds(o.target))
	_ = o.cmd.RegisterFlagCompletionFunc("verdict", offer(func(context.Context) (names []string) {
		for _, verdict := range status.Verdicts {
			names = append(names, string(verdict))
		}
		return names
	}))
}

func (o *flowsOptions) run() error {
	ctx, stop := interruptible(o.cmd)
	defer stop()
	nodes, err := o.nodes(ctx)
	if err != nil {
		return err
	}
	deliver := func(answer status.FlowAnswer, first bool) error {
		for _, note := range answer.Notes {
			o.cmd.PrintErrln(escape(note))
		}
		if first && len(answer.Flows) == 0 {
			if err := o.checkNames(ctx, nodes); err != nil {
				return err
			}
		}
		if o.suggest {
			return o.printSuggestions(ctx, nodes, answer.Flows)
		}
		return o.print(answer.Flows, first)
	}
	return flows.Read(ctx, nodes, o.query, o.follow, warn(o.cmd), deliver)
}

// checkNames fails for a name that neither the cluster nor the history has.
func (o *flowsOptions) checkNames(ctx context.Context, nodes *access.Group) error {
	q := o.query
	for _, given := range []struct {
		name  status.Ref
		alone status.FlowQuery
	}{
		{q.Pod, status.FlowQuery{Pod: q.Pod}},
		{q.From.Pod, status.FlowQuery{From: q.From}},
		{cmp.Or(q.To.Pod, q.To.Service), status.FlowQuery{To: q.To}},
	} {
		isDomain := strings.Contains(given.alone.To.Name, ".") // nothing lists the names that exist
		if given.name == (status.Ref{}) || isDomain {
			continue
		}
		unknown := mustBeKnown(ctx, nodes, given.name)
		if unknown == nil {
			continue
		}
		if ever, _ := flows.Gather(ctx, o.Group(nodes.Names...), given.alone); len(ever.Flows) == 0 {
			return unknown
		}
	}
	return nil
}

func (o *flowsOptions) print(found []status.Flow, first bool) error {
	switch {
	case *o.output == "json":
		slices.SortStableFunc(found, func(a, b status.Flow) int { return a.Time.Compare(b.Time) })
		return jsonLines(o.cmd.OutOrStdout(), found)
	case len(found) == 0 && !o.follow:
		o.cmd.PrintErrln("No such flows are recorded. A new connection shows within 15 seconds.")
		return nil
	case len(found) == 0 && !first:
		return nil
	}
	return show(o.cmd, o.output, flows.ByWorkload(found), func(p *page, sums []flows.Sum) {
		if !first {
			p.gap()
		}
		p.optional = []string{"LAST", "POLICY"}
		isDenied := func(s flows.Sum) bool { return s.Verdict == status.Denied || s.Verdict == status.DryRun }
		if slices.ContainsFunc(sums, isDenied) {
			p.optional = []string{"LAST", "RECEIVED", "SENT"} // why something is denied matters more
		}
		p.row("FROM", "TO", "PORT", "SERVICE", "VERDICT", "CONNS", "SENT", "RECEIVED", "LAST", "POLICY")
		for _, s := range sums {
			p.cells(slices.Concat(
				plainCells(s.From, s.To, describePort(s.Port, s.Protocol), s.Service),
				[]cell{{verdictTones[s.Verdict], string(s.Verdict)}},
				plainCells(fmt.Sprint(s.Connections), describeBytes(s.BytesSent), describeBytes(s.BytesReceived),
					s.Time.Local().Format(time.DateTime), s.Policy))...)
		}
	})
}

var verdictTones = map[status.Verdict]tone{
	status.Allowed: good, status.Denied: bad, status.DryRun: warning,
	status.Refused: warning, status.Unanswered: warning,
}

func describeBytes(n uint64) string {
	if n < 1024 {
		return fmt.Sprint(n, "B")
	}
	value, units := float64(n)/1024, "KMGTPE"
	for ; value >= 1024; units = units[1:] {
		value /= 1024
	}
	return fmt.Sprintf("%.1f%ciB", value, units[0])
}

func (o *flowsOptions) printSuggestions(ctx context.Context, nodes *access.Group, seen []status.Flow) error {
	q, all := o.query, len(seen)
	if len(q.Verdicts) == 0 {
		seen = slices.DeleteFunc(seen, func(f status.Flow) bool {
			neverWorked := f.Verdict == status.Refused || f.Verdict == status.Unanswered && f.Protocol != "UDP"
			return f.Verdict == status.Denied || neverWorked
		})
	}
	if len(seen) < all {
		o.cmd.PrintErrf("Left out %s whose connections were denied or failed. To admit those, use --verdict.\n",
			count(all-len(seen), "flow"))
	}
	if q.Port != 0 || len(q.Verdicts) > 0 || q.From != (status.EndFilter{}) && q.To != (status.EndFilter{}) {
		o.cmd.PrintErrln("These policies admit only the selected flows. Applied alone, they deny the pods all others.")
	}
	// A policy isolates its pods, so it is written only for an end of which the query has all flows.
	covers := func(end status.FlowEnd, d policy.Direction) bool {
		own, other := q.To, q.From
		if d == policy.Egress {
			own, other = other, own
		}
		isChosen := q.Pod == status.Ref{} || status.EndFilter{Pod: q.Pod}.Selects(end)
		return isChosen && (own != status.EndFilter{} || other == status.EndFilter{})
	}
	policies, notes := suggest.ForFlows(seen, nodeAddresses(ctx, *o.target, nodes.Names), covers)
	if !o.coversCluster() {
		notes = append(notes, "These policies know only one node's flows. Pass --all for those of the cluster.")
	}
	return printPolicies(o.cmd, o.output, policies, notes)
}
