package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/preflight"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/source/clusterfile"
)

type preflightOptions struct {
	access.Access
	kubeadm                          string
	clusterCIDRs, services, networks []string
	given                            preflight.Plan
	// daemonSets names those of the cluster, if one was read.
	daemonSets []string
}

func init() { register(preflightCommand) }

func preflightCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "Check an address plan or a host before installing",
		Long: "Says whether pod, service and node ranges collide and how many nodes and pods fit, and suggests " +
			"ranges that work.\n" +
			"It reads a cluster, a cluster file or a kubeadm config, and flags add to that. Exits with 1 if it finds " +
			"a problem.\nWith --host it checks this machine instead: its kernel, runtime, ports and network manager.",
		Example: "  podwayctl preflight\n  podwayctl preflight --kubeadm-config kubeadm.yaml --node-cidr " +
			"192.168.0.0/24\n" +
			"  podwayctl preflight --cluster-cidr 10.244.0.0/16 --service-cidr 10.96.0.0/12 --nodes 500\n" +
			"  podwayctl preflight --host",
		Args: cobra.NoArgs,
	}
	var o preflightOptions
	f := cmd.Flags()
	clusterFlags(cmd, &o.Access)
	f.StringVar(&o.kubeadm, "kubeadm-config", "", "kubeadm's config `file`")
	f.StringSliceVar(&o.clusterCIDRs, "cluster-cidr", nil,
		"`ranges` that pod ranges are cut from; alone, it makes the flags the whole plan")
	f.StringSliceVar(&o.services, "service-cidr", nil, "service `ranges`")
	f.StringSliceVar(&o.networks, "node-cidr", nil, "`ranges` of the nodes, and of other networks that pods must reach")
	f.IntVar(&o.given.MaskV4, "node-cidr-mask-size-ipv4", 0, "`length` of a node's IPv4 pod range (default 24)")
	f.IntVar(&o.given.MaskV6, "node-cidr-mask-size-ipv6", 0, "`length` of a node's IPv6 pod range (default 64)")
	f.IntVar(&o.given.WantNodes, "nodes", 0, "`number` of nodes that must fit")
	f.IntVar(&o.given.MaxPods, "max-pods", 0, "`number` of pods that must fit on a node")
	host, output := hostFlags(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if host.wanted || cmd.Flags().Changed("host-root") {
			return host.check(cmd, output)
		}
		plan, err := o.plan(cmd.Context())
		if err != nil {
			return err
		}
		report, err := plan.Judge()
		if err != nil {
			return usageError{err}
		}
		report.Warnings = append(report.Warnings, preflight.OtherDaemonSets(o.daemonSets)...)
		return showAndJudge(cmd, output, report, showPreflight, len(report.Problems) > 0)
	}
	return cmd
}

func (o *preflightOptions) plan(ctx context.Context) (p preflight.Plan, err error) {
	if o.kubeadm != "" {
		if err := readKubeadm(&p, o.kubeadm); err != nil {
			return p, fmt.Errorf("kubeadm config %s: %w", o.kubeadm, err)
		}
	}
	if o.Kubeconfig+o.Context+o.ClusterFile != "" || o.kubeadm == "" && len(o.clusterCIDRs) == 0 {
		if err := o.readCluster(ctx, &p); err != nil {
			return p, err
		}
	}
	if len(o.clusterCIDRs) > 0 {
		p.ClusterCIDRs, err = preflight.ParseCIDRs(strings.Join(o.clusterCIDRs, ","))
		if err != nil {
			return p, wrongCall("--cluster-cidr: %w", err)
		}
	}
	if err := p.AddServices(strings.Join(o.services, ","), "--service-cidr"); err != nil {
		return p, wrongCall("--service-cidr: %w", err)
	} else if len(o.services) > 0 {
		p.Partial = ""
	}
	networks, err := preflight.ParseCIDRs(strings.Join(o.networks, ","))
	if err != nil {
		return p, wrongCall("--node-cidr: %w", err)
	}
	p.Networks = append(networks, p.Networks...)
	p.WantNodes = o.given.WantNodes
	p.MaxPods = cmp.Or(o.given.MaxPods, p.MaxPods)
	p.MaskV4 = cmp.Or(o.given.MaskV4, p.MaskV4)
	p.MaskV6 = cmp.Or(o.given.MaskV6, p.MaskV6)
	return p, nil
}

func readKubeadm(p *preflight.Plan, path string) error {
	const largest = 4 << 20
	f, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, largest+1))
	if err != nil {
		return errors.Unwrap(err)
	} else if len(data) > largest {
		return fmt.Errorf("it is larger than %d MiB", largest>>20)
	}
	return p.AddKubeadm(data)
}

func (o *preflightOptions) readCluster(ctx context.Context, p *preflight.Plan) error {
	if o.ClusterFile != "" {
		c, err := clusterfile.Load(o.ClusterFile)
		if err == nil {
			p.Nodes = c.Nodes
			p.Services = append(p.Services, c.Services.Ranges...)
		}
		return err
	}
	api, err := o.API()
	if errors.Is(err, access.ErrNoKubeconfig) {
		return wrongCall("%w; pass --kubeconfig, --cluster-file, --kubeadm-config or --cluster-cidr, or --host to "+
			"check this machine", err)
	}
	p.Nodes, err = o.Nodes(ctx)
	if err != nil {
		return err
	}
	services, _, err := api.DiscoverServices(ctx)
	if err != nil {
		return fmt.Errorf("reading the service ranges: %w", err)
	}
	p.Services = append(p.Services, services.Ranges...)
	p.Partial = services.Partial
	sets, _ := api.DaemonSets(ctx) // the address plan can be judged without the right to list them
	for _, set := range sets {
		o.daemonSets = append(o.daemonSets, set.Name)
	}
	if len(p.ClusterCIDRs) == 0 {
		p.ClusterCIDRs = services.ClusterCIDRs
	}
	return nil
}

func showPreflight(p *page, r preflight.Report) {
	fits := func(c preflight.Capacity) string {
		return fmt.Sprintf("%s: room for %s nodes with a /%d, which holds %s pods",
			c.Range, amount(int64(c.Nodes)), c.NodeMask, amount(int64(c.PodsPerNode)))
	}
	for _, c := range r.ClusterCIDRs {
		p.row("Cluster CIDR", fits(c))
	}
	for _, s := range r.Services {
		p.row("Service range", fmt.Sprintf("%s, from %s", s.Prefix, s.Origin))
	}
	if len(r.Networks) > 0 {
		p.row("Node network", join(r.Networks))
	}
	if r.PodsPerNode > 0 {
		p.row("Nodes", fmt.Sprintf("%d; the smallest pod range holds %s pods", r.Nodes, amount(int64(r.PodsPerNode))))
	} else if r.Nodes > 0 {
		p.row("Nodes", fmt.Sprint(r.Nodes))
	}
	for _, text := range r.Warnings {
		p.item(warning, "Warning", text)
	}
	for _, text := range r.Problems {
		p.item(bad, "Problem", text)
	}
	for _, c := range r.Suggested {
		p.item(good, "A cluster CIDR that would work", fits(c))
	}
	if len(r.Problems) == 0 {
		p.gap()
		p.line(good, "No problem found.")
	}
}
