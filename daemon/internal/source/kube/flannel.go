package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// ListNodes reads all Nodes once.
func (c *Client) ListNodes(ctx context.Context) (cluster.List[*cluster.Node], error) {
	var list corev1.NodeList
	if err := c.Core.Get().Resource("nodes").Timeout(requestTimeout).Do(ctx).Into(&list); err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	nodes := make([]*cluster.Node, len(list.Items))
	for i := range list.Items {
		nodes[i] = ConvertNode(&list.Items[i])
	}
	return cluster.NewList(nodes), nil
}

// Annotate sets some annotations of a Node and removes others, with the daemon's rights.
func (c *Client) Annotate(ctx context.Context, node string, set map[string]string, remove ...string) error {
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
		Body(body).Timeout(requestTimeout).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("changing the annotations of Node %s: %w", node, rootCause(err))
	}
	return nil
}

// FlannelNetConf returns net-conf.json from flannel's ConfigMap, or "" if none can be read, as on k3s.
func (c *Client) FlannelNetConf(ctx context.Context) string {
	for _, namespace := range []string{"kube-flannel", "kube-system"} {
		var config corev1.ConfigMap
		err := c.Core.Get().Namespace(namespace).Resource("configmaps").Name("kube-flannel-cfg").
			Timeout(requestTimeout).Do(ctx).Into(&config)
		if err == nil {
			return config.Data["net-conf.json"]
		}
	}
	return ""
}

// SetFlannel sets what the announcement says of flannel.
func (p *Publisher) SetFlannel(s *cluster.FlannelSettings) { p.change(func() { p.flannel = s }) }
