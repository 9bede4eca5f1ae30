package ctl

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/ctl/move/migrate"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

type migrateOptions struct {
	access                           *access.Access
	network                          *foreign.Driver
	output                           *format
	nodes                            []string
	dryRun, rollback, enforce, force bool
	switchBackend                    bool
	timeout                          time.Duration
}

func init() {
	register(migrateCommand)
	register(idleCommand)
}

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a running cluster from another network to Podway, or back, with no pod restart",
		Long: "Moves one node at a time, and tests the promises between it and others. If that fails, the\n" +
			"node is put back. It can be interrupted and run again.\n" +
			"First install Podway's chart with takeOver set to " + strings.Join(drivers.Names(), " or ") + ".",
		Example: "  podwayctl migrate --dry-run\n  podwayctl migrate --node worker-1\n  podwayctl migrate\n" +
			"  podwayctl migrate --rollback",
		Args: cobra.NoArgs,
	}
	o, f := migrateOptions{access: accessFlags(cmd), output: outputFlag(cmd)}, cmd.Flags()
	f.BoolVar(&o.dryRun, "dry-run", false, "change nothing, and print the plan and every obstacle")
	f.StringSliceVar(&o.nodes, "node", nil, "`names` of the nodes (default: all)")
	f.BoolVar(&o.rollback, "rollback", false, "return nodes to the network that they ran before")
	f.BoolVar(&o.enforce, "enforce-policies", false, "agree that NetworkPolicies which nothing enforced start to hold")
	f.BoolVar(&o.switchBackend, "switch-to-vxlan", false, "agree that Calico first changes from IPIP or BGP to VXLAN")
	f.BoolVar(&o.force, "force", false, "go ahead despite obstacles")
	f.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long a daemon may take to start or stop")
	_ = f.MarkHidden("cluster-file")
	completeNodes(cmd, o.access)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return o.run(cmd) }
	return cmd
}

func (o *migrateOptions) run(cmd *cobra.Command) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	api, err := o.access.API()
	if err != nil {
		return err
	}
	o.network, err = migrate.Cluster{Access: o.access, API: api}.Detect(ctx)
	if err != nil {
		return err
	}
	run := migrate.Run{Cluster: migrate.Cluster{Access: o.access, API: api, Network: o.network}, Timeout: o.timeout}
	plan, carryOut := run.PlanMove, migrate.Run.Move
	if o.rollback {
		plan, carryOut = run.PlanRollback, migrate.Run.Rollback
	}
	run.Plan, err = plan(ctx, o.nodes)
	if err != nil {
		return err
	}
	if err := show(cmd, o.output, run.Plan, o.showPlan); err != nil {
		return err
	}
	blocked := len(run.Plan.Obstacles) > 0
	switch {
	case o.dryRun || len(run.Plan.Nodes) == 0:
		return failIf(blocked)
	case blocked && !o.force:
		return errors.New("nothing has changed; remove the obstacles, or pass --force")
	case run.Plan.NeedsConsent && !o.enforce && !agrees(cmd, "Enforce these policies from now on?"):
		return errors.New("nothing has changed; to enforce the policies, pass --enforce-policies, and to try them " +
			"first, set the chart's networkPolicy.dryRun to true and watch \"podwayctl drops\"")
	case run.Plan.Switch != nil && !o.switchBackend && !agrees(cmd, "Switch the whole cluster to VXLAN now?"):
		return errors.New("nothing has changed; to have all nodes switch to VXLAN first, pass --switch-to-vxlan")
	}
	run.Progress = func(node, step string) { fmt.Fprintf(cmd.ErrOrStderr(), "%s: %s\n", node, escape(step)) }
	if err := carryOut(run, ctx); err != nil {
		return err
	}
	if !o.rollback && len(o.nodes) == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "All nodes run Podway. Once you no longer need the way back, %s. "+
			"Then set the chart's takeOver to none.\n", run.Plan.Finish())
	}
	if o.rollback && len(o.nodes) == 0 {
		for _, command := range run.Plan.Unconfine() {
			fmt.Fprintf(cmd.ErrOrStderr(), "To have changes to that DaemonSet roll out again, run: %s\n", command)
		}
	}
	return nil
}

// agrees is false where there is nobody to ask.
func agrees(cmd *cobra.Command, question string) bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return false
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [yes/no] ", question)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.EqualFold(strings.TrimSpace(answer), "yes")
}

func (o *migrateOptions) showPlan(p *page, plan *migrate.Plan) {
	target := "Podway"
	if o.rollback {
		target = o.network.Title
	}
	p.line(plain, "%s's back end is %s. On %s: %s. To go there: %s.",
		o.network.Title, plan.Backend, target, count(plan.Done, "node"),
		count(len(plan.Nodes), "node"))
	if len(plan.Nodes) == 0 {
		return
	}
	p.gap()
	p.row("NODE", "RUNNING PODS")
	for _, n := range plan.Nodes {
		p.row(n.Name, fmt.Sprint(n.Pods))
	}
	p.item(plain, "Plan", plan.Steps...)
	for _, note := range plan.Notes {
		p.item(warning, "Note", note)
	}
	for _, policy := range plan.Policies {
		paragraphs := []string{"Isolates no running pod."}
		if len(policy.Isolates) > 0 {
			paragraphs[0] = "Isolates " + strings.Join(policy.Isolates, ", ") + "."
		}
		for _, connection := range policy.Refuses {
			paragraphs = append(paragraphs, "Would refuse "+connection+".")
		}
		p.item(warning, "NetworkPolicy "+policy.Name, paragraphs...)
	}
	for _, own := range plan.OwnPolicies {
		o.showTranslation(p, own)
	}
	for _, obstacle := range plan.Obstacles {
		p.item(bad, "Obstacle", obstacle)
	}
	p.gap()
	if plan.NeedsConsent {
		p.line(warning, "%s ignores these policies, and Podway would enforce them. Open connections go on.",
			o.network.Title)
		p.line(plain, "With the chart's networkPolicy.dryRun (--network-policy=dry-run), it only shows what "+
			"they refuse.")
	}
	if len(plan.Obstacles) == 0 {
		p.line(good, "No obstacle found.")
	} else {
		p.line(bad, "Found %s.", count(len(plan.Obstacles), "obstacle"))
	}
}

// showTranslation prints YAML that can be applied as it stands.
func (o *migrateOptions) showTranslation(p *page, t foreign.Translation) {
	paragraphs := []string{"Podway does not enforce this kind. Nothing below is applied for you."}
	for _, part := range t.Unmatched {
		paragraphs = append(paragraphs, "No equal: "+part+".")
	}
	p.item(warning, o.network.Title+"'s "+t.Name, paragraphs...)
	for _, object := range t.Objects {
		text, _ := yaml.JSONToYAML(object) // Podway wrote the JSON
		p.line(plain, "---")
		for line := range strings.Lines(string(text)) {
			p.line(plain, "%s", strings.TrimSuffix(line, "\n"))
		}
	}
}

// idleCommand keeps the pods alive through which "migrate" reaches a node.
func idleCommand() *cobra.Command {
	return &cobra.Command{
		Use: "idle", Short: "Wait for SIGTERM", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			<-ctx.Done()
			return nil
		},
	}
}
