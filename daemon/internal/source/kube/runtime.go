package kube

import (
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
)

// LastWarning returns the message of a pod's newest Warning Event, or "" if it has none.
func (c *Client) LastWarning(ctx context.Context, pod *corev1.Pod) (string, error) {
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
	var events corev1.EventList
	err := c.Core.Get().Namespace(pod.Namespace).Resource("events").Param("fieldSelector", selector.String()).
		Timeout(RequestTimeout).Do(ctx).Into(&events)
	if err != nil || len(events.Items) == 0 {
		return "", err
	}
	newest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int {
		return a.LastTimestamp.Compare(b.LastTimestamp.Time)
	})
	return newest.Message, nil
}

// missingPlugin is the error of the CNI library, which every runtime passes on. A plugin's name may be quoted twice.
var missingPlugin = regexp.MustCompile(`failed to find plugin \\?"(?:loopback|podway)\\?" in path \[([^\]]+)\]`)

// SearchedFolders returns where the runtime looked for Podway's plugins, if a message says that it found none.
func SearchedFolders(message string) []string {
	match := missingPlugin.FindStringSubmatch(message)
	if match == nil {
		return nil
	}
	return strings.Fields(match[1])
}

// FoldersThatLackPlugins returns SearchedFolders for a pod that waits for its network on a node, or nil.
func (c *Client) FoldersThatLackPlugins(ctx context.Context, node string) ([]string, error) {
	selector := fields.Set{"spec.nodeName": node, "status.phase": string(corev1.PodPending)}
	var pods corev1.PodList
	err := c.Core.Get().Resource("pods").Param("fieldSelector", selector.String()).Param("resourceVersion", "0").
		Timeout(RequestTimeout).Do(ctx).Into(&pods)
	if err != nil {
		return nil, err
	}
	waiting := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool {
		return p.Spec.HostNetwork || p.Status.PodIP != ""
	})
	// The API server has no cache of Events, so only a few pods are asked about.
	const mostPods = 3
	for i := range min(len(waiting), mostPods) {
		warning, err := c.LastWarning(ctx, &waiting[i])
		if err != nil {
			return nil, err
		}
		if folders := SearchedFolders(warning); folders != nil {
			return folders, nil
		}
	}
	return nil, nil
}

// IsForbidden reports whether a request failed for lack of a right.
func IsForbidden(err error) bool { return apierrors.IsForbidden(err) }

// NetworkComplaint returns the kubelet's words if it holds a Node NotReady for lack of a CNI config, or else "".
func (c *Client) NetworkComplaint(ctx context.Context, node string) (string, error) {
	var object corev1.Node
	err := c.Core.Get().Resource("nodes").Name(node).Param("resourceVersion", "0").Timeout(RequestTimeout).
		Do(ctx).Into(&object)
	for _, condition := range object.Status.Conditions {
		_, words, found := strings.Cut(condition.Message, "reason:NetworkPluginNotReady message:")
		if condition.Type == corev1.NodeReady && found {
			return words, nil
		}
	}
	return "", err
}
