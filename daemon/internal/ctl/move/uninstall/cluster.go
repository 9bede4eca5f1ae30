package uninstall

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/publish"
)

// Cluster takes Podway off every node, through the DaemonSet that runs there. So the image, the folders and the
// placement are those that the daemon had, whichever tool installed it.
type Cluster struct {
	API       access.API
	Namespace string
}

// RunningPod is a pod that has the pod network.
type RunningPod struct {
	Name string `json:"name"` // with its namespace
	Node string `json:"node"`
}

// RunningPods returns the pods that would lose their network.
func (c Cluster) RunningPods(ctx context.Context) ([]RunningPod, error) {
	if _, err := c.daemonSet(ctx); err != nil {
		return nil, err
	}
	pods, err := c.API.PodsWithNetwork(ctx, "")
	if err != nil {
		return nil, err
	}
	running := []RunningPod{}
	for _, pod := range pods {
		running = append(running, RunningPod{pod.Namespace + "/" + pod.Name, pod.Spec.NodeName})
	}
	slices.SortFunc(running, func(a, b RunningPod) int { return cmp.Compare(a.Name, b.Name) })
	return running, nil
}

// Run replaces the daemons with pods that uninstall, waits for those, and clears the Nodes. It can be run again.
func (c Cluster) Run(ctx context.Context, timeout time.Duration) error {
	if err := c.replaceDaemons(ctx); err != nil {
		return err
	}
	if err := c.awaitRollout(ctx, timeout); err != nil {
		return err
	}
	var nodes corev1.NodeList
	err := c.API.Core.Get().Resource("nodes").Timeout(access.Timeout).Do(ctx).Into(&nodes)
	if err != nil {
		return fmt.Errorf("listing the Nodes: %w", err)
	}
	var failures []error
	for _, node := range nodes.Items {
		failures = append(failures, publish.ForgetNode(ctx, c.API.Client, node.Name))
	}
	return errors.Join(failures...)
}

func (c Cluster) path() string {
	return "/apis/apps/v1/namespaces/" + c.Namespace + "/daemonsets/podway"
}

func (c Cluster) daemonSet(ctx context.Context) (set appsv1.DaemonSet, err error) {
	body, err := c.API.Core.Get().AbsPath(c.path()).SetHeader("Accept", "application/json").Timeout(access.Timeout).
		DoRaw(ctx)
	if err != nil {
		return set, fmt.Errorf("reading the DaemonSet podway in namespace %s (see --podway-namespace): %w",
			c.Namespace, err)
	}
	err = json.Unmarshal(body, &set)
	return set, err
}

// uninstallPatch makes a pod like that of the chart's value "uninstall", in words that every
// release knows. It is ready once its first container has succeeded.
const uninstallPatch = `{"spec": {
	"minReadySeconds": 0,
	"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%%", "maxSurge": 0}},
	"template": {"spec": {
		"initContainers": [%s],
		"containers": [{"name": %q, "command": ["podwayctl", "uninstall", "--stay"],
			"args": null, "readinessProbe": null, "livenessProbe": null}]}}}}`

func (c Cluster) replaceDaemons(ctx context.Context) error {
	set, err := c.daemonSet(ctx)
	if err != nil {
		return err
	}
	daemon, found := access.DaemonContainer(set.Spec.Template.Spec)
	if !found {
		return errors.New("the DaemonSet podway has no container podwayd, so nothing was changed")
	}
	first, err := json.Marshal(corev1.Container{
		Name: "uninstall", Command: []string{"podwayctl", "uninstall"},
		Image: daemon.Image, ImagePullPolicy: daemon.ImagePullPolicy, Env: daemon.Env, EnvFrom: daemon.EnvFrom,
		SecurityContext: daemon.SecurityContext, VolumeMounts: daemon.VolumeMounts, Resources: daemon.Resources,
		TerminationMessagePolicy: daemon.TerminationMessagePolicy,
	})
	if err != nil {
		return err
	}
	_, err = c.API.Core.Patch(types.StrategicMergePatchType).AbsPath(c.path()).
		Body(fmt.Appendf(nil, uninstallPatch, first, daemon.Name)).Timeout(access.Timeout).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("changing the DaemonSet podway: %w", err)
	}
	return nil
}

func (c Cluster) awaitRollout(ctx context.Context, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(time.Second) {
		set, err := c.daemonSet(ctx)
		if err != nil {
			return err
		}
		s := set.Status
		if s.ObservedGeneration == set.Generation && s.UpdatedNumberScheduled == s.DesiredNumberScheduled &&
			s.NumberAvailable == s.DesiredNumberScheduled {
			return nil
		}
	}
	pods, err := c.API.DaemonPods(ctx, c.Namespace, "")
	if err != nil {
		return err
	}
	var late []string
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning {
			late = append(late, pod.Spec.NodeName)
		}
	}
	return fmt.Errorf("after %s, Podway is still on these nodes: %s; read their pods' logs, and run this again",
		timeout, cmp.Or(strings.Join(late, ", "), "all that the DaemonSet has not updated"))
}
