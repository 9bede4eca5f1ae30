package publish

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// ForgetNode removes from a Node what its daemon published: the announcement, and the condition if that is Podway's.
func ForgetNode(ctx context.Context, c *kube.Client, name string) error {
	var node corev1.Node
	err := c.Core.Get().Resource("nodes").Name(name).Timeout(kube.RequestTimeout).Do(ctx).Into(&node)
	if err != nil {
		return fmt.Errorf("reading Node %s: %w", name, err)
	}
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}`, owned.NodeAnnotation)
	for _, condition := range node.Status.Conditions {
		ours := condition.Reason == reasonUp || condition.Reason == reasonRefused
		if condition.Type == corev1.NodeNetworkUnavailable && ours {
			patch += fmt.Sprintf(`,"status":{"conditions":[{"type":%q,"$patch":"delete"}]}`, condition.Type)
		}
	}
	err = c.Core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(name).SubResource("status").
		Body([]byte(patch + "}")).Timeout(kube.RequestTimeout).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("removing Podway's annotation and condition from Node %s: %w", name, err)
	}
	return nil
}

// Annotate sets some annotations of a Node and removes others, with the daemon's rights.
func Annotate(ctx context.Context, c *kube.Client, node string, set map[string]string, remove ...string) error {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = map[string]*string{}
	for key, value := range set {
		patch.Metadata.Annotations[key] = &value
	}
	for _, key := range remove {
		patch.Metadata.Annotations[key] = nil
	}
	body, _ := json.Marshal(patch)
	err := c.Core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(node).SubResource("status").
		Body(body).Timeout(kube.RequestTimeout).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("changing the annotations of Node %s: %w", node, kube.RootCause(err))
	}
	return nil
}
