package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/internal/owned"
)

// ForgetNode removes from a Node what its daemon published: the announcement, and the condition if that is Podway's.
func (c *Client) ForgetNode(ctx context.Context, name string) error {
	var node corev1.Node
	err := c.Core.Get().Resource("nodes").Name(name).Timeout(requestTimeout).Do(ctx).Into(&node)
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
		Body([]byte(patch + "}")).Timeout(requestTimeout).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("removing Podway's annotation and condition from Node %s: %w", name, err)
	}
	return nil
}
