package ctl

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check"
)

func init() { register(checkCommand) }

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Send packets across the cluster, and name the cause of each failure",
		Long: fmt.Sprintf("Adds a pod to each node for a few seconds, with no image and no API object. Pods and "+
			"nodes then send each other\n"+
			"pings, pings of the full MTU and TCP, and compare the source that was seen with the one that was sent.\n"+
			"A real pod from Podway's image then tries the runtime, DNS and a ClusterIP. A Service that is made for\n"+
			"the check tries a NodePort. What was not tried is listed.\n"+
			"A cluster of more than %d nodes is checked in groups of that size. Exits with 1 if anything fails.",
			check.GroupSize),
		Example: "  podwayctl check\n  podwayctl check --node worker-1,worker-7\n  podwayctl check --cluster-file " +
			"cluster.yaml --exec 'ssh root@{node} podwayctl'",
		Args: cobra.NoArgs,
	}
	var c check.Check
	names := cmd.Flags().StringSlice("node", nil, "`names` of the nodes to check (default: all)")
	cmd.Flags().Uint16Var(&c.Port, "port", 0, "TCP `port` to listen on (default: a free one)")
	cmd.Flags().DurationVar(&c.Timeout, "timeout", 3*time.Second, "how long an answer may take")
	cmd.Flags().BoolVar(&c.RealPods, "pods", true, "start a real pod on each node, which tries DNS and a Service")
	cmd.Flags().DurationVar(&c.PodTimeout, "pod-timeout", 2*time.Minute, "how long that pod may take")
	cmd.Flags().StringVar(&c.Egress, "egress", "", "`HOST:PORT` outside the cluster that the real pod connects to")
	a, output := accessFlags(cmd), outputFlag(cmd)
	completeNodes(cmd, a)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if c.Timeout < 100*time.Millisecond || c.Timeout > 30*time.Second {
			return wrongCall("--timeout is %s, and must be from 100ms to 30s", c.Timeout)
		}
		if _, _, err := net.SplitHostPort(c.Egress); c.Egress != "" && err != nil {
			return wrongCall("--egress must be HOST:PORT: %w", err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		if len(*names) == 0 {
			all, err := a.NodeNames(ctx)
			if err != nil {
				return err
			}
			*names = all
		}
		if len(*names) == 0 {
			return errors.New("the cluster has no node")
		}
		if api, err := a.API(); err == nil {
			c.API = &api
		}
		c.Dial, c.Namespace = a.Dial, a.Namespace
		c.Progress = func(done int) {
			if *output != "json" && done < len(*names) {
				fmt.Fprintf(cmd.ErrOrStderr(), "Checking: %d of %s done\n", done, count(len(*names), "node"))
			}
		}
		c.Progress(0)
		report := c.Run(ctx, *names)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return showAndJudge(cmd, output, report, showCheck, len(report.Findings) > 0)
	}
	return cmd
}

func showCheck(p *page, r check.Report) {
	nodes := 0
	for _, g := range r.Groups {
		nodes += len(g.Nodes)
		if len(r.Groups) == 1 || slices.ContainsFunc(g.Pairs, func(pair check.Pair) bool { return pair.Cause != "" }) {
			showGrid(p, g)
		}
	}
	for _, note := range r.Notes {
		p.item(warning, "Note on "+some(note.Nodes), note.Message)
	}
	for _, untried := range r.Untried {
		p.item(warning, "Not tried on "+some(untried.Nodes), untried.Message)
	}
	for _, f := range r.Findings {
		where := "on " + some(f.Nodes)
		if len(f.Between) > 0 {
			var pairs []string
			for _, pair := range f.Between {
				pairs = append(pairs, pair[0]+" and "+pair[1])
			}
			where = "between " + some(pairs)
		}
		p.item(bad, fmt.Sprint(f.Cause, " ", where), f.Evidence, f.Remedy)
	}
	p.gap()
	if len(r.RealPods) > 0 {
		p.line(plain, "The runtime started a real pod on %s.", count(len(r.RealPods), "node"))
	}
	if len(r.Groups) > 1 {
		p.line(plain, "The nodes were checked in %d groups, so not every pair was. Name a pair with --node.",
			len(r.Groups))
	}
	if len(r.Findings) > 0 {
		p.line(bad, "Failed: %s, from %s on %s.", count(len(r.Findings), "finding"), count(r.Probes, "probe"),
			count(nodes, "node"))
	} else {
		p.line(good, "Passed: %s on %s. Pods and nodes reach each other without NAT, and no pod range is refused.",
			count(r.Probes, "probe"), count(nodes, "node"))
	}
}

// showGrid numbers the columns, since node names are often long.
func showGrid(p *page, g check.Group) {
	head := []string{"FROM \\ TO"}
	for i := range g.Nodes {
		head = append(head, fmt.Sprint(i+1))
	}
	p.gap()
	p.row(head...)
	for i, from := range g.Nodes {
		row := plainCells(fmt.Sprint(i+1, " ", from))
		for _, to := range g.Nodes {
			switch at := slices.IndexFunc(g.Pairs, func(pair check.Pair) bool {
				return pair.From == from && pair.To == to
			}); {
			case at < 0:
				row = append(row, cell{})
			case g.Pairs[at].Cause != "":
				row = append(row, cell{bad, "FAIL " + string(g.Pairs[at].Path)})
			default:
				row = append(row, cell{good, "ok " + string(g.Pairs[at].Path)})
			}
			row[len(row)-1].text = strings.TrimSpace(row[len(row)-1].text)
		}
		p.cells(row...)
	}
}

// some lists the first few.
func some(names []string) string {
	const most = 6
	if len(names) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
