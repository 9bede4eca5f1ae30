package access

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// What the chart calls the daemon's pod and container.
const (
	daemonSelector  = "app.kubernetes.io/name=podway"
	daemonContainer = "podwayd"
)

// ErrNoDaemonPod is the cause when a node has no pod to exec into.
var ErrNoDaemonPod = errors.New("no Podway pod runs")

// DaemonContainer finds podwayd in the spec of Podway's pod.
func DaemonContainer(spec corev1.PodSpec) (container corev1.Container, found bool) {
	for _, container := range spec.Containers {
		if container.Name == daemonContainer {
			return container, true
		}
	}
	return corev1.Container{}, false
}

// pods lists the pods that match a label selector, on one node or with "" on all.
func (api API) pods(ctx context.Context, namespace, labels, node string) ([]corev1.Pod, error) {
	request := api.Core.Get().Namespace(namespace).Resource("pods").Param("labelSelector", labels)
	if node != "" {
		request = request.Param("fieldSelector", "spec.nodeName="+node)
	}
	var list corev1.PodList
	err := request.Timeout(Timeout).Do(ctx).Into(&list)
	return list.Items, err
}

// DaemonPods returns Podway's pods, on one node or with "" on all.
func (api API) DaemonPods(ctx context.Context, namespace, node string) ([]corev1.Pod, error) {
	pods, err := api.pods(ctx, namespace, daemonSelector, node)
	if err != nil {
		return nil, fmt.Errorf("looking for Podway's pods: %w", err)
	}
	return pods, nil
}

// RunningDaemonPod returns the pod in which podwayd runs on a node.
func (api API) RunningDaemonPod(ctx context.Context, namespace, node string) (corev1.Pod, error) {
	pods, err := api.DaemonPods(ctx, namespace, node)
	if err != nil {
		return corev1.Pod{}, err
	}
	why := "namespace " + namespace + " has none there; see the node's name, and --podway-namespace"
	for _, pod := range pods {
		why = fmt.Sprintf("%s is %s", pod.Name, pod.Status.Phase)
		for _, container := range pod.Status.ContainerStatuses {
			if container.Name == daemonContainer && container.State.Running != nil && pod.DeletionTimestamp == nil {
				return pod, nil
			}
			if waiting := container.State.Waiting; waiting != nil {
				why = fmt.Sprintf("%s is in %s", pod.Name, waiting.Reason)
			}
		}
	}
	return corev1.Pod{}, fmt.Errorf("%w on node %s: %s", ErrNoDaemonPod, node, why)
}

// DaemonLog returns the end of podwayd's log in a pod: that of the present run, or of the one before it.
func (api API) DaemonLog(ctx context.Context, pod corev1.Pod, previous bool) ([]byte, error) {
	return api.Core.Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("log").
		Param("container", daemonContainer).Param("previous", fmt.Sprint(previous)).Param("tailLines", "10000").
		Timeout(Timeout).DoRaw(ctx)
}

// PodsWithNetwork returns the running pods that have an address of their own, on one node or with "" on all.
func (api API) PodsWithNetwork(ctx context.Context, node string) ([]corev1.Pod, error) {
	pods, err := api.pods(ctx, "", "", node)
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	return slices.DeleteFunc(pods, func(p corev1.Pod) bool {
		return p.Spec.HostNetwork || p.Status.Phase != corev1.PodRunning || p.Status.PodIP == "" ||
			p.DeletionTimestamp != nil
	}), nil
}
