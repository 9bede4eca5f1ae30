package ctl

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/explain"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(explainCommand) }

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain SOURCE DESTINATION:PORT[/PROTOCOL]",
		Short: "Say which way a connection takes, and which policy allows or denies it",
		Long: "Each end is an address, [pod/][NAMESPACE/]NAME, deploy/[NAMESPACE/]NAME or node/NAME.\n" +
			"The destination can also be svc/[NAMESPACE/]NAME.\n" +
			"It sends no packet. Exits with 1 if the connection fails, or may fail, in any family or to any backend.",
		Example: "  podwayctl explain shop/web shop/db:5432\n  podwayctl explain web " +
			"svc/kube-system/kube-dns:53/udp\n" +
			"  podwayctl explain node/worker-1 10.244.2.7:80\n  podwayctl explain web '[2001:db8::1]:443'",
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("explain takes a source and a destination, as in \"explain shop/web "+
					"shop/db:5432\", and got %s", count(len(args), "argument"))
			}
			return nil
		},
	}
	namespace := cmd.Flags().StringP("namespace", "n", "",
		"`namespace` for names that have none (default: the context's)")
	a, output := accessFlags(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		question, err := explain.Parse(args[0], args[1])
		if err != nil {
			return err
		}
		answer, err := explain.Explain(cmd.Context(), a, *namespace, question)
		if err == nil {
			err = show(cmd, output, answer, showAnswer)
		}
		if err != nil {
			return err
		}
		return failIf(slices.ContainsFunc(answer.Flows, func(f explain.Flow) bool { return !f.Passes }))
	}
	return cmd
}

func showAnswer(p *page, a explain.Answer) {
	for i, f := range a.Flows {
		if i > 0 {
			p.gap()
		}
		showFlow(p, f)
	}
	for _, note := range a.Notes {
		p.item(warning, "Note", note)
	}
}

func showFlow(p *page, f explain.Flow) {
	p.row("From", describeEnd(f.From))
	if f.Service != nil {
		p.row("Service", fmt.Sprintf("%s, %s; the proxy may choose this endpoint", f.Service.Address, f.Service.Name))
	}
	p.row("To", fmt.Sprintf("%s, %s port %d", describeEnd(f.To), f.Protocol, f.Port))
	path := fmt.Sprintf("%s: %s", f.Path, f.Reason)
	if f.Path == status.Encrypted {
		path += "; last handshake " + ago(f.LastHandshake)
	}
	p.row("Path", path)
	switch {
	case f.Path == status.NoPath || f.Path == explain.Unknown:
	case !f.Seen.IsValid():
		p.row("Source", "masqueraded by the Service proxy, as the pod reaches itself")
	case f.Seen != f.From.Address:
		p.row("Source", "masqueraded to "+f.Seen.String())
	default:
		p.row("Source", "not translated")
	}
	decision := func(name string, d policy.Decision) {
		if d.Allowed() {
			p.row(name, d.String())
		} else {
			p.cells(cell{plain, name}, cell{bad, d.String()})
		}
		for _, rule := range d.Passed {
			p.row("  passed on", "by "+rule.Describe(d.Direction))
		}
		for _, m := range d.Misses {
			p.row("  missed", fmt.Sprintf("%s spec.%s[%d] %s: %s", m.Policy, d.Direction, m.Index, m.Part, m.Why))
		}
	}
	decision("Egress", f.Policy.Egress)
	decision("Ingress", f.Policy.Ingress)
	for _, doubt := range f.Doubts {
		p.cells(cell{plain, "Doubt"}, cell{warning, doubt})
	}
	switch {
	case len(f.Doubts) > 0 && f.Path != status.NoPath:
		p.cells(cell{plain, "Result"}, cell{warning, "unknown"})
	case !f.Passes:
		p.cells(cell{plain, "Result"}, cell{bad, "fails"})
	case f.Path == explain.Unknown || f.From.Node == "":
		p.cells(cell{plain, "Result"}, cell{warning, "no policy stops it"})
	default:
		p.cells(cell{plain, "Result"}, cell{good, "passes"})
	}
}

func describeEnd(e explain.End) string {
	switch {
	case e.Kind == explain.Node:
		return fmt.Sprintf("%s, node %s", e.Address, e.Name)
	case e.Kind == explain.Pod && e.Name != "":
		return fmt.Sprintf("%s, pod %s on %s", e.Address, e.Name, e.Node)
	case e.Node != "":
		return fmt.Sprintf("%s, in the pod range of %s", e.Address, e.Node)
	default:
		return e.Address.String() + ", outside the cluster"
	}
}
