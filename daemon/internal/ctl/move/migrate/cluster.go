// Package migrate moves a cluster from another network to Podway and back, one node at
// a time. A label on each Node says which of the two DaemonSets runs there, and
// is all the state that a run has, so one can be interrupted and begun again.
package migrate

import (
	"cmp"
	"context"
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

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// stage is the value of owned.NetworkLabel.
type stage string

const (
	onForeign stage = ""
	// moving and returning keep both daemons off the node.
	moving    stage = "moving"
	onPodway  stage = "podway"
	returning stage = "returning"
	// onBoth is written as onPodway together with overlapLabel, and read as onPodway.
	onBoth stage = "both"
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

func (c Cluster) describe(n node) session.ForeignNode {
	return session.ForeignNode{
		Network: c.Network.Name, InternalIPs: n.InternalIPs, Ranges: n.Ranges, Foreign: n.Foreign,
		Inherited: n.Inherited,
	}
}

// moved is also true of a node whose daemon was started by hand.
func (n node) moved() bool {
	return n.Announced && !n.untested && n.stage != moving && n.stage != returning
}

// handedOver is true of a node whose return was interrupted after the other network's daemon was let in again.
func (n node) handedOver() bool { return n.stage == onForeign && n.untested && !n.Announced }

func (n node) isThisMachine() bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, _ := netip.ParsePrefix(a.String())
		return slices.Contains(n.InternalIPs, prefix.Addr())
	})
}

func (c Cluster) convertNode(o *corev1.Node) node {
	n := node{Node: kube.ConvertNodeOf(c.Network.Recognise)(o), stage: stage(o.Labels[owned.NetworkLabel])}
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
	// Network is the one that the cluster moves from, or back to. See Detect.
	Network *foreign.Driver
}

func (c Cluster) nodes(ctx context.Context) (nodes []node, err error) {
	var list corev1.NodeList
	err = c.API.Core.Get().Resource("nodes").Timeout(access.Timeout).Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	for i, o := range list.Items {
		if o.Labels[corev1.LabelOSStable] != "windows" {
			nodes = append(nodes, c.convertNode(&list.Items[i]))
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
	return c.convertNode(&o), nil
}

func (c Cluster) setStage(ctx context.Context, name string, s stage, tested bool) error {
	label, overlap, mark := fmt.Sprintf("%q", s), "null", `""`
	switch s {
	case onForeign:
		label = "null"
	case onBoth:
		label, overlap = fmt.Sprintf("%q", onPodway), `""`
	}
	if tested {
		mark = "null"
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s,%q:%s},"annotations":{%q:%s}}}`,
		owned.NetworkLabel, label, overlapLabel, overlap, untested, mark)
	err := c.API.Core.Patch(types.MergePatchType).Resource("nodes").Name(name).Body(patch).Timeout(access.Timeout).
		Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("labelling Node %s: %w", name, err)
	}
	return nil
}

// daemonSets are those that take part. Podway's and the helper are nil until the chart is installed with takeOver.
type daemonSets struct {
	foreign        []appsv1.DaemonSet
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
		case runs(c.Network, set):
			sets.foreign = append(sets.foreign, set)
		}
	}
	return sets, err
}

// flag returns the last value that Podway's DaemonSet gives one of the daemon's flags, or "".
func (s daemonSets) flag(name string) string {
	values := s.flagValues(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

func (s daemonSets) flagValues(name string) (values []string) {
	if s.podway == nil {
		return nil
	}
	daemon, _ := access.DaemonContainer(s.podway.Spec.Template.Spec)
	for _, arg := range daemon.Args {
		if value, found := strings.CutPrefix(arg, "--"+name+"="); found {
			values = append(values, value)
		}
	}
	return values
}

func (s daemonSets) hasHelpers() bool {
	return s.helper != nil && s.helper.Status.DesiredNumberScheduled > 0
}

func (p *Plan) installed() bool { return p.sets.hasHelpers() && p.sets.flag("take-over") == p.Network }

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
