// Package migrate moves a cluster from flannel to Podway and back, one node at
// a time. A label on each Node says which of the two DaemonSets runs there, and
// is all the state that a run has, so one can be interrupted and begun again.
package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/ctl/access"
	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// stage is the value of owned.NetworkLabel.
type stage string

const (
	onFlannel stage = ""
	// moving and returning keep both daemons off the node.
	moving    stage = "moving"
	onPodway  stage = "podway"
	returning stage = "returning"
)

// untested marks a Node from the start of its move until the promises were tested.
const untested = "podway.github.io/untested"

// helperSet is the chart's DaemonSet whose pods idle on every node, so that one without podwayd can be reached.
const helperSet = "podway-migrate"

type node struct {
	*cluster.Node
	stage           stage
	ready, untested bool
}

func (n node) addresses() session.Addresses {
	return session.Addresses{InternalIPs: n.InternalIPs, Ranges: n.Ranges}
}

// moved is also true of a node whose daemon was started by hand.
func (n node) moved() bool {
	return n.Announced && !n.untested && n.stage != moving && n.stage != returning
}

func (n node) isThisMachine() bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, _ := netip.ParsePrefix(a.String())
		return slices.Contains(n.InternalIPs, prefix.Addr())
	})
}

func convertNode(o *corev1.Node) node {
	n := node{Node: kube.ConvertNode(o), stage: stage(o.Labels[owned.NetworkLabel])}
	_, n.untested = o.Annotations[untested]
	// A Node that reports no condition is not known to be down.
	n.ready = !slices.ContainsFunc(o.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
	return n
}

// Cluster is where the work is done.
type Cluster struct {
	Access *access.Access
	API    access.API
}

func (c Cluster) nodes(ctx context.Context) (nodes []node, err error) {
	var list corev1.NodeList
	err = c.API.Core.Get().Resource("nodes").Timeout(access.Timeout).Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	for i, o := range list.Items {
		if o.Labels[corev1.LabelOSStable] != "windows" {
			nodes = append(nodes, convertNode(&list.Items[i]))
		}
	}
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, nil
}

func (c Cluster) node(ctx context.Context, name string) (node, error) {
	var o corev1.Node
	err := c.API.Core.Get().Resource("nodes").Name(name).Timeout(access.Timeout).Do(ctx).Into(&o)
	if err != nil {
		return node{}, fmt.Errorf("reading Node %s: %w", name, err)
	}
	return convertNode(&o), nil
}

func (c Cluster) setStage(ctx context.Context, name string, s stage, tested bool) error {
	label, mark := fmt.Sprintf("%q", s), `""`
	if s == onFlannel {
		label = "null"
	}
	if tested {
		mark = "null"
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s},"annotations":{%q:%s}}}`,
		owned.NetworkLabel, label, untested, mark)
	err := c.API.Core.Patch(types.MergePatchType).Resource("nodes").Name(name).Body(patch).Timeout(access.Timeout).
		Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("labelling Node %s: %w", name, err)
	}
	return nil
}

// daemonSets are those that take part. Podway's and the helper are nil until the chart is installed with takeOver.
type daemonSets struct {
	flannel        []appsv1.DaemonSet
	podway, helper *appsv1.DaemonSet
}

func (c Cluster) daemonSets(ctx context.Context) (sets daemonSets, err error) {
	all, err := c.API.DaemonSets(ctx)
	for i, set := range all {
		switch own := set.Namespace == c.Access.Namespace; {
		case own && set.Name == "podway":
			sets.podway = &all[i]
		case own && set.Name == helperSet:
			sets.helper = &all[i]
		case strings.Contains(set.Name, "flannel") && set.Spec.Template.Spec.HostNetwork:
			sets.flannel = append(sets.flannel, set)
		}
	}
	return sets, err
}

// flag returns the value that Podway's DaemonSet gives one of the daemon's flags, or "".
func (s daemonSets) flag(name string) (value string) {
	if s.podway == nil {
		return ""
	}
	daemon, _ := access.DaemonContainer(s.podway.Spec.Template.Spec)
	for _, arg := range daemon.Args {
		if rest, found := strings.CutPrefix(arg, "--"+name+"="); found {
			value = rest
		}
	}
	return value
}

func (s daemonSets) hasHelpers() bool {
	return s.helper != nil && s.helper.Status.DesiredNumberScheduled > 0
}

func (s daemonSets) installed() bool { return s.hasHelpers() && s.flag("take-over") == "flannel" }

// confine keeps a DaemonSet off the nodes that have the label. That restarts its pods, which costs no packet.
func (c Cluster) confine(ctx context.Context, set appsv1.DaemonSet) error {
	terms := []corev1.NodeSelectorTerm{{}}
	if a := set.Spec.Template.Spec.Affinity; a != nil && a.NodeAffinity != nil &&
		a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	changed := false
	for i, term := range terms {
		isOurs := func(r corev1.NodeSelectorRequirement) bool { return r.Key == owned.NetworkLabel }
		if !slices.ContainsFunc(term.MatchExpressions, isOurs) {
			changed = true
			terms[i].MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: owned.NetworkLabel, Operator: corev1.NodeSelectorOpDoesNotExist})
		}
	}
	if !changed {
		return nil
	}
	encoded, _ := json.Marshal(terms)
	patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"affinity":{"nodeAffinity":`+
		`{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":%s}}}}}}}`, encoded)
	_, err := c.API.Core.Patch(types.MergePatchType).
		AbsPath("/apis/apps/v1/namespaces", set.Namespace, "daemonsets", set.Name).Body(patch).
		Timeout(access.Timeout).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("changing the DaemonSet %s/%s: %w", set.Namespace, set.Name, err)
	}
	return nil
}

// podsOn returns the pods that some DaemonSets have on a node.
func (c Cluster) podsOn(ctx context.Context, node string, sets ...appsv1.DaemonSet) (pods []corev1.Pod, err error) {
	for _, set := range sets {
		var list corev1.PodList
		err := c.API.Core.Get().Namespace(set.Namespace).Resource("pods").
			Param("labelSelector", metav1.FormatLabelSelector(set.Spec.Selector)).
			Param("fieldSelector", "spec.nodeName="+node).Timeout(access.Timeout).Do(ctx).Into(&list)
		if err != nil {
			return nil, fmt.Errorf("listing the pods of the DaemonSet %s: %w", set.Name, err)
		}
		pods = append(pods, list.Items...)
	}
	return pods, nil
}

// readyPod fails unless the DaemonSets have a ready pod on a node.
func (c Cluster) readyPod(ctx context.Context, node string, sets ...appsv1.DaemonSet) (corev1.Pod, error) {
	pods, err := c.podsOn(ctx, node, sets...)
	if err != nil {
		return corev1.Pod{}, err
	}
	err = fmt.Errorf("the DaemonSet %s has no pod on node %s", sets[0].Name, node)
	for _, pod := range pods {
		isReady := func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		if slices.ContainsFunc(pod.Status.Conditions, isReady) {
			return pod, nil
		}
		err = fmt.Errorf("pod %s/%s is %s, and not ready", pod.Namespace, pod.Name, pod.Status.Phase)
		for _, container := range pod.Status.ContainerStatuses {
			if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
				err = fmt.Errorf("%w: pod %s/%s said: %s", errEnded, pod.Namespace, pod.Name, lastLine(ended.Message))
			}
		}
	}
	return corev1.Pod{}, err
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// dial starts a session on a node, whichever network it runs. With no way to reach others, that is this machine.
func (c Cluster) dial(ctx context.Context, sets daemonSets, n node) (*session.Client, error) {
	if c.Access.Exec != "" {
		return c.Access.Dial(ctx, n.Name)
	}
	if !sets.hasHelpers() {
		return session.Start(func(ctx context.Context, in *os.File, out io.Writer) error {
			return c.Access.Local.Serve(ctx, in, out)
		})
	}
	pod, err := c.readyPod(ctx, n.Name, *sets.helper)
	if err != nil {
		return nil, err
	}
	transport, err := c.API.Exec(pod, session.Command)
	if err != nil {
		return nil, err
	}
	return session.Start(transport)
}
