package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/owned"
)

// overlapLabel on a Node lets the other network's DaemonSet stay there while podwayd starts.
const overlapLabel = "podway.github.io/overlap"

// confine keeps a DaemonSet off the nodes that have the label owned.NetworkLabel.
func (c Cluster) confine(ctx context.Context, set appsv1.DaemonSet) error {
	terms, changed := confinedTerms(set.Spec.Template.Spec.Affinity, c.Network.Overlaps)
	if !changed {
		return nil
	}
	encoded, _ := json.Marshal(terms)
	template := fmt.Sprintf(`"template":{"spec":{"affinity":{"nodeAffinity":`+
		`{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":%s}}}}}`, encoded)
	// The pods must not restart on the other nodes: some releases take their rules with them when they stop.
	patch := `{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null},` + template + `}}`
	path := "/apis/apps/v1/namespaces/" + set.Namespace + "/daemonsets/" + set.Name
	if operator := operatorOf(c.Network, set); operator != nil {
		path, patch = operator.Path, `{"spec":{`+template+`}}`
		for _, key := range slices.Backward(operator.Keys) {
			patch = fmt.Sprintf(`{%q:%s}`, key, patch)
		}
	}
	_, err := c.API.Core.Patch(types.MergePatchType).AbsPath(path).SetHeader("Accept", "application/json").
		Body([]byte(patch)).Timeout(access.Timeout).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("keeping the DaemonSet %s/%s off the moved nodes, through %s: %w",
			set.Namespace, set.Name, path, err)
	}
	return nil
}

// checkConfined fails until each DaemonSet has the change, which an operator makes in its own time, or never.
func (c Cluster) checkConfined(ctx context.Context) error {
	sets, err := c.daemonSets(ctx)
	for _, set := range sets.foreign {
		if _, lacks := confinedTerms(set.Spec.Template.Spec.Affinity, c.Network.Overlaps); lacks {
			return fmt.Errorf("the DaemonSet %s/%s still lacks the affinity that keeps it off the moved nodes; check "+
				"that its operator runs, and that no overlay or other tool sets that affinity", set.Namespace, set.Name)
		}
	}
	return err
}

// operatorOf returns nil for a DaemonSet that no operator of the network's manages.
func operatorOf(network *foreign.Driver, set appsv1.DaemonSet) *foreign.Operator {
	owner := metav1.GetControllerOf(&set)
	if operator := network.Operator; operator != nil && owner != nil && owner.Kind == operator.Kind {
		return operator
	}
	return nil
}

// confinedTerms narrows each term to the nodes without the label. With overlaps, it keeps a copy for those that have
// overlapLabel.
func confinedTerms(affinity *corev1.Affinity, overlaps bool) (terms []corev1.NodeSelectorTerm, changed bool) {
	old := []corev1.NodeSelectorTerm{{}}
	if affinity != nil && affinity.NodeAffinity != nil &&
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		old = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	isOurs := func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == owned.NetworkLabel || r.Key == overlapLabel
	}
	for _, term := range old {
		if slices.ContainsFunc(term.MatchExpressions, isOurs) {
			terms = append(terms, term)
			continue
		}
		with := func(key string, operator corev1.NodeSelectorOperator) corev1.NodeSelectorTerm {
			narrowed := *term.DeepCopy()
			narrowed.MatchExpressions = append(narrowed.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: operator})
			return narrowed
		}
		terms, changed = append(terms, with(owned.NetworkLabel, corev1.NodeSelectorOpDoesNotExist)), true
		if overlaps {
			terms = append(terms, with(overlapLabel, corev1.NodeSelectorOpExists))
		}
	}
	return terms, changed
}

// Finish says how to remove the other network for good.
func (p *Plan) Finish() string {
	for _, set := range p.sets.foreign {
		if operator := operatorOf(p.network, set); operator != nil {
			return fmt.Sprintf("delete %s's %s and its other custom resources while its operator still runs, and "+
				"then the operator", p.network.Title, operator.Kind)
		}
	}
	if p.network.Enforcing != "" {
		return "delete " + p.network.Title + "'s manifest, except for the definition of ClusterNetworkPolicy in it, " +
			"which would take all such policies with it"
	}
	return "delete " + p.network.Title + "'s manifest"
}

// Unconfine returns the commands that let the other network's DaemonSets roll out changes again.
func (p *Plan) Unconfine() (commands []string) {
	for _, set := range p.sets.foreign {
		if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			commands = append(commands, fmt.Sprintf(
				`kubectl -n %s patch daemonset %s -p '{"spec":{"updateStrategy":{"type":"RollingUpdate"}}}'`,
				set.Namespace, set.Name))
		}
	}
	return commands
}
