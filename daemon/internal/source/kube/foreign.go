package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// ConvertNodeOf is ConvertNode for a cluster that is being taken over from another network.
// The recogniser is nil for any other cluster.
func ConvertNodeOf(recognise cluster.Recogniser) func(*corev1.Node) *cluster.Node {
	return func(o *corev1.Node) *cluster.Node {
		n := ConvertNode(o)
		if recognise != nil {
			n.Foreign = recognise(o.Name, o.Annotations)
		}
		return n
	}
}

// ListNodes reads all Nodes once.
func (c *Client) ListNodes(ctx context.Context, recognise cluster.Recogniser) (cluster.List[*cluster.Node], error) {
	var list corev1.NodeList
	if err := c.Core.Get().Resource("nodes").Timeout(RequestTimeout).Do(ctx).Into(&list); err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	nodes := make([]*cluster.Node, len(list.Items))
	for i := range list.Items {
		nodes[i] = ConvertNodeOf(recognise)(&list.Items[i])
	}
	return cluster.NewList(nodes), nil
}

// GetJSON reads objects of a kind that Podway does not link. It returns nil if the path names nothing.
func (c *Client) GetJSON(ctx context.Context, path string) ([]byte, error) {
	data, err := c.Core.Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).
		Timeout(RequestTimeout).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, RootCause(err))
	}
	return data, nil
}
