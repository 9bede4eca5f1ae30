package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/ctl/preflight"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/owned"
)

// Plan is what a run would do, and what stands in its way.
type Plan struct {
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

	sets daemonSets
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

const install = `install Podway's chart with "--set takeOver=flannel"`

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
	i := slices.IndexFunc(all, func(n node) bool { return n.Flannel != nil })
	if i < 0 {
		return nil, nil, nil, errors.New("no Node has flannel's annotations; for other networks, see the guide " +
			"docs/other-networks.md")
	}
	p.Backend = all[i].Flannel.Backend
	p.sets, err = c.daemonSets(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	pods, err := c.API.PodsWithNetwork(ctx, "")
	if err != nil {
		return nil, nil, nil, err
	}
	counts := map[string]int{}
	for _, pod := range pods {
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
	p.planSteps()
	nodes := make([]*cluster.Node, len(all))
	for i, n := range all {
		nodes[i] = n.Node
	}
	if err := cluster.CheckFlannelBackend(nodes...); err != nil {
		p.obstacle("%v", err)
	}
	for _, n := range chosen {
		// A node without a conflist is not ready either, as k3s's is once its flannel is off.
		if !n.ready && len(names) == 0 && n.stage == onFlannel {
			p.obstacle("node %s is not ready; name the others with --node, or this one to try it all the same", n.Name)
		}
	}
	if err := c.judgeRanges(ctx, p, nodes); err != nil {
		return nil, err
	}
	found := c.survey(ctx, p, chosen)
	if err := c.judgePolicies(ctx, p, nodes, found); err != nil {
		return nil, err
	}
	if len(p.sets.flannel) == 0 && len(names) == 0 && p.sets.installed() {
		p.obstacle("flannel has no DaemonSet, as on k3s, so it cannot be stopped from here; stop it on a node, " +
			"and name that with --node")
	}
	return p, nil
}

func (p *Plan) planSteps() {
	if !p.sets.installed() {
		p.step("You %s.", install)
	}
	if p.sets.flag("encryption") != "" && p.sets.flag("encryption") != "off" {
		p.obstacle("flannel's nodes cannot encrypt; set the chart's encryption.type to off until all nodes have moved")
	}
	var names []string
	for _, set := range p.sets.flannel {
		names = append(names, set.Namespace+"/"+set.Name)
	}
	if len(names) > 0 {
		p.step("The DaemonSet %s is told to keep off the nodes that have moved. That restarts flanneld once.",
			strings.Join(names, ", "))
		p.step("On one node at a time, flanneld stops, and podwayd starts and adopts the running pods.")
	} else {
		p.step("You stop flannel on a node, since it has no DaemonSet. Then podwayd starts and adopts the " +
			"running pods.")
	}
	p.step("Packets are sent between that node and others. If that fails, the node returns to flannel, and the " +
		"run ends.")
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
		return n.stage == onFlannel && !n.Announced && !n.untested
	})
	if err != nil || len(chosen) == 0 {
		return p, err
	}
	if !p.sets.installed() {
		p.step("You %s.", install)
	}
	for _, n := range chosen {
		if err := cluster.CheckReturnToFlannel(n.Node); err != nil {
			p.obstacle("%v", err)
		}
	}
	p.step("On one node at a time, podwayd stops, the running pods are given to flannel, and flanneld starts.")
	p.step("Packets are sent between that node and others. If that fails, the run ends.")
	p.note("flannel does not enforce NetworkPolicy.")
	if len(p.sets.flannel) == 0 {
		p.note("flannel has no DaemonSet. Apply its manifest first, kept off the nodes that have the label %s, or "+
			"start it on each node after the return. Until it runs, that node learns of no new peer.",
			owned.NetworkLabel)
	}
	return p, nil
}
