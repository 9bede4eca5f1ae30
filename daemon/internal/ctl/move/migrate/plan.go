package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/preflight"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/owned"
)

// Plan is what a run would do, and what stands in its way.
type Plan struct {
	Network string `json:"network"`
	Backend string `json:"backend"`
	// Nodes are those that would move or return, in order. Done counts those that need not.
	Nodes []PlannedNode `json:"nodes"`
	Done  int           `json:"done"`
	// Steps are for people.
	Steps     []string `json:"steps"`
	Obstacles []string `json:"obstacles"`
	Notes     []string `json:"notes"`
	// Policies are all NetworkPolicies. NeedsConsent says that nothing enforces them yet, and Podway would.
	Policies     []Policy `json:"policies"`
	NeedsConsent bool     `json:"needsConsent"`

	// Switch, if set, comes before any node moves, and needs consent too.
	Switch *foreign.Switch `json:"switch,omitempty"`
	// OwnPolicies are those of the other network's own kinds, each with its equal. None is applied.
	OwnPolicies []foreign.Translation `json:"ownPolicies,omitempty"`

	network *foreign.Driver
	sets    daemonSets
	// pods are those that run with a pod network.
	pods []corev1.Pod
}

// PlannedNode is a node, and how many running pods would change networks there.
type PlannedNode struct {
	Name string `json:"name"`
	Pods int    `json:"pods"`
}

func (p *Plan) obstacle(format string, args ...any) {
	p.Obstacles = append(p.Obstacles, fmt.Sprintf(format, args...))
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *Plan) step(format string, args ...any) {
	p.Steps = append(p.Steps, fmt.Sprintf(format, args...))
}

func (p *Plan) install() string {
	return `install Podway's chart with "--set takeOver=` + p.Network + `"`
}

// begin chooses the nodes: the named ones, or with no names all.
func (c Cluster) begin(
	ctx context.Context, names []string, done func(node) bool,
) (p *Plan, all, chosen []node, err error) {
	p = &Plan{Nodes: []PlannedNode{}, Steps: []string{}, Obstacles: []string{}, Notes: []string{}, Policies: []Policy{}}
	all, err = c.nodes(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(n node) bool { return n.Name == name }) {
			return nil, nil, nil, fmt.Errorf("the cluster has no Linux node %.80q", name)
		}
	}
	p.Network, p.network = c.Network.Name, c.Network
	if i := slices.IndexFunc(all, func(n node) bool { return n.Foreign != nil }); i >= 0 {
		p.Backend = all[i].Foreign.Backend
	}
	p.sets, err = c.daemonSets(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	p.pods, err = c.API.PodsWithNetwork(ctx, "")
	if err != nil {
		return nil, nil, nil, err
	}
	counts := map[string]int{}
	for _, pod := range p.pods {
		counts[pod.Spec.NodeName]++
	}
	for _, n := range all {
		switch {
		case done(n):
			p.Done++
		case len(names) == 0 || slices.Contains(names, n.Name):
			chosen, p.Nodes = append(chosen, n), append(p.Nodes, PlannedNode{n.Name, counts[n.Name]})
		}
	}
	return p, all, chosen, nil
}

// PlanMove changes nothing.
func (c Cluster) PlanMove(ctx context.Context, names []string) (*Plan, error) {
	p, all, chosen, err := c.begin(ctx, names, node.moved)
	if err != nil || len(chosen) == 0 {
		return p, err
	}
	if err := c.planSwitch(ctx, p, all); err != nil {
		return nil, err
	}
	p.planSteps()
	nodes := make([]*cluster.Node, len(all))
	for i, n := range all {
		nodes[i] = n.Node
	}
	if err := c.Network.CheckBackends(nodes...); err != nil && p.Switch == nil {
		p.obstacle("%v", err)
	}
	for _, n := range chosen {
		// A node without a conflist is not ready either, as k3s's is once its own network is off.
		if !n.ready && len(names) == 0 && n.stage == onForeign {
			p.obstacle("node %s is not ready; name the others with --node, or this one to try it all the same", n.Name)
		}
	}
	if err := c.review(ctx, p, nodes); err != nil {
		return nil, err
	}
	if err := c.judgeChoices(ctx, p); err != nil {
		return nil, err
	}
	if err := c.judgeRanges(ctx, p, nodes); err != nil {
		return nil, err
	}
	if p.Switch != nil {
		chosen = all // each gets a tunnel, and needs its port
	}
	found := c.survey(ctx, p, chosen)
	if err := c.judgePolicies(ctx, p, nodes, found); err != nil {
		return nil, err
	}
	if len(p.sets.foreign) == 0 && len(names) == 0 && p.installed() {
		p.obstacle("%s has no DaemonSet, as on k3s, so it cannot be stopped from here; stop it on a node, "+
			"and name that with --node", c.Network.Title)
	}
	return p, nil
}

func (p *Plan) planSteps() {
	if !p.installed() {
		p.step("You %s.", p.install())
	}
	p.judgeFeatures()
	if p.Switch != nil {
		p.step("%s switches all its nodes to %s: %s. If they then fail to reach each other, that is undone.",
			p.network.Title, p.network.Backends, p.Switch.Change)
	}
	for _, set := range p.sets.foreign {
		effect := "Its updateStrategy becomes OnDelete, so that its pods do not restart."
		if operatorOf(p.network, set) != nil {
			effect = "The first time, its operator restarts its pod on each node in turn."
		}
		p.step("The DaemonSet %s/%s is told to keep off the nodes that have moved. %s", set.Namespace, set.Name, effect)
	}
	if len(p.sets.foreign) > 0 {
		p.step("On one node at a time, podwayd takes the place of %s, and adopts the running pods.", p.network.Daemon)
	} else {
		p.step("You stop %s on a node, since it has no DaemonSet. Then podwayd starts and adopts the "+
			"running pods.", p.network.Title)
	}
	p.step("Packets are sent between that node and others. If that fails, the node returns to %s, and the "+
		"run ends.", p.network.Title)
}

func (c Cluster) review(ctx context.Context, p *Plan, nodes []*cluster.Node) error {
	if mode := p.sets.flag("network-policy"); c.Network.Enforcing != "" && (mode == "false" || mode == "dry-run") {
		p.obstacle("%s enforces NetworkPolicy, so Podway must too; turn the chart's networkPolicy.enabled on, and "+
			"its dryRun off", c.Network.Title)
	}
	if c.Network.Review == nil {
		return nil
	}
	review, err := c.Network.Review(ctx, c.API.GetJSON, nodes)
	if p.Switch != nil {
		review.Obstacles = slices.DeleteFunc(review.Obstacles, func(o string) bool { return o == p.Switch.Obstacle })
	}
	p.Obstacles, p.OwnPolicies = append(p.Obstacles, review.Obstacles...), review.Policies
	p.Notes = append(p.Notes, review.Notes...)
	p.judgeMasquerade(review.Pools)
	return err
}

// judgeChoices names the Pods and Namespaces that choose their addresses in a way that ends with the move.
func (c Cluster) judgeChoices(ctx context.Context, p *Plan) error {
	if len(c.Network.Choices) == 0 {
		return nil
	}
	var namespaces corev1.NamespaceList
	if err := c.API.Core.Get().Resource("namespaces").Timeout(access.Timeout).Do(ctx).Into(&namespaces); err != nil {
		return fmt.Errorf("listing the Namespaces: %w", err)
	}
	for _, key := range c.Network.Choices {
		var names []string
		for _, namespace := range namespaces.Items {
			if namespace.Annotations[key] != "" {
				names = append(names, "Namespace "+namespace.Name)
			}
		}
		for _, pod := range p.pods {
			if pod.Annotations[key] != "" {
				names = append(names, "Pod "+pod.Namespace+"/"+pod.Name)
			}
		}
		if len(names) > 0 {
			const shown = 5
			examples := strings.Join(names[:min(len(names), shown)], ", ")
			p.note("Podway ignores the annotation %s, and gives each new pod an address from its node's podCIDRs. "+
				"It is set on %d in all, such as %s.", key, len(names), examples)
		}
	}
	return nil
}

func (c Cluster) judgeRanges(ctx context.Context, p *Plan, nodes []*cluster.Node) error {
	services, _, err := c.API.DiscoverServices(ctx)
	if err != nil {
		return fmt.Errorf("reading the service ranges: %w", err)
	}
	report, err := preflight.Plan{Nodes: nodes, Services: services.Ranges, Partial: services.Partial}.Judge()
	p.Obstacles = append(p.Obstacles, report.Problems...)
	return err
}

// PlanRollback changes nothing.
func (c Cluster) PlanRollback(ctx context.Context, names []string) (*Plan, error) {
	p, _, chosen, err := c.begin(ctx, names, func(n node) bool {
		return n.stage == onForeign && !n.Announced && !n.untested
	})
	if err != nil || len(chosen) == 0 {
		return p, err
	}
	if !p.installed() {
		p.step("You %s.", p.install())
	}
	for _, n := range chosen {
		if err := c.Network.CheckReturn(n.Node); err != nil {
			p.obstacle("%v", err)
		}
	}
	p.judgeFeatures()
	c.judgeProxies(ctx, p, chosen)
	p.step("On one node at a time, podwayd stops, the running pods are given to %s, and %s starts.",
		c.Network.Title, c.Network.Daemon)
	p.step("Packets are sent between that node and others. If that fails, the run ends.")
	if c.Network.Enforcing == "" {
		p.note("%s by itself does not enforce NetworkPolicy.", c.Network.Title)
	}
	if len(p.sets.foreign) == 0 {
		p.note("%s has no DaemonSet. Apply its manifest first, kept off the nodes that have the label %s, or "+
			"start it on each node after the return. Until it runs, that node learns of no new peer.",
			c.Network.Title, owned.NetworkLabel)
	}
	return p, nil
}
