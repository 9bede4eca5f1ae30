package ctl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/explain"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(explainCommand) }

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain SOURCE DESTINATION:PORT[/PROTOCOL]",
		Short: "Say which way a connection takes, and which policy allows or denies it",
		Long: "Each end is an address, [pod/][NAMESPACE/]NAME, deploy/[NAMESPACE/]NAME or node/NAME.\n" +
			"The destination can also be svc/[NAMESPACE/]NAME or a domain name. A NodePort, a LoadBalancer address,\n" +
			"an external address and a hostPort are followed to their pods.\n" +
			"It sends no packet of the connection. Exits with 1 if that fails, or may fail, in any family or to any " +
			"backend.",
		Example: "  podwayctl explain shop/web shop/db:5432\n  podwayctl explain web " +
			"svc/kube-system/kube-dns:53/udp\n" +
			"  podwayctl explain node/worker-1 10.244.2.7:80\n  podwayctl explain web '[2001:db8::1]:443'\n" +
			"  podwayctl explain shop/web node/worker-2:30080\n  podwayctl explain shop/web api.example.com:443",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("explain takes a source and a destination, as in \"explain shop/web "+
					"shop/db:5432\", and got %s", count(len(args), "argument"))
			}
			return nil
		},
	}
	t, output := &target{Access: accessFlags(cmd), cmd: cmd}, outputFlag(cmd)
	chosen := namespaceFlags(t, "`namespace` for names that have none (default: the context's)")
	cmd.ValidArgsFunction = completeEnds(t)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		question, err := explain.Parse(args[0], args[1])
		if err != nil {
			return usageError{err}
		}
		answer, err := explain.Explain(cmd.Context(), t.Access, chosen.Namespace, question)
		if err != nil {
			return err
		}
		fails := slices.ContainsFunc(answer.Flows, func(f explain.Flow) bool { return !f.Passes })
		return showAndJudge(cmd, output, answer, showAnswer, fails)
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
	if f.Lookup != nil {
		var steps []string
		for _, name := range f.Lookup.Chain {
			steps = append(steps, string(name))
		}
		p.row("Name", strings.Join(append(steps, f.Lookup.Address.String()), " -> "))
	}
	if f.Service != nil {
		p.row(describeVia(*f.Service))
	}
	if f.Relay != "" {
		p.row("Enters by", "node "+f.Relay)
	}
	p.row("To", fmt.Sprintf("%s, %s port %d", describeEnd(f.To), f.Protocol, f.Port))
	path := fmt.Sprintf("%s: %s", f.Path, f.Reason)
	if f.Path == status.Encrypted {
		path += "; last handshake " + ago(f.LastHandshake)
	}
	p.row("Path", path)
	switch {
	case f.Path == status.NoPath || f.Path == explain.Unknown:
	case !f.Seen.IsValid() && f.From.Address == f.To.Address:
		p.row("Source", "masqueraded, as the pod reaches itself")
	case !f.Seen.IsValid():
		p.row("Source", "the Service proxy may masquerade it")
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
	for _, failure := range f.Failures {
		p.cells(cell{plain, "Failure"}, cell{bad, failure})
	}
	for _, reason := range f.Uncertainties {
		p.cells(cell{plain, "Uncertain"}, cell{warning, reason})
	}
	switch {
	case len(f.Uncertainties) > 0 && len(f.Failures) == 0 && f.Path != status.NoPath:
		p.cells(cell{plain, "Result"}, cell{warning, "unknown"})
	case !f.Passes:
		p.cells(cell{plain, "Result"}, cell{bad, "fails"})
	case f.Path == explain.Unknown || f.From.Node == "" && f.Relay == "":
		p.cells(cell{plain, "Result"}, cell{warning, "no policy stops it"})
	default:
		p.cells(cell{plain, "Result"}, cell{good, "passes"})
	}
}

func describeVia(via explain.Via) (heading, text string) {
	switch via.Kind {
	case "hostPort":
		return "HostPort", fmt.Sprintf("%s, of pod %s", via.Address, via.Name)
	case "ClusterIP":
		return "Service", fmt.Sprintf("%s, %s; the proxy may choose this endpoint", via.Address, via.Name)
	}
	return "Service", fmt.Sprintf("%s, %s of %s; the proxy may choose this endpoint", via.Address, via.Kind, via.Name)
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
