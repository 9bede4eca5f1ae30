package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/source/policywatch"
)

// fetchJSON is for the API groups that the client's scheme lacks.
func fetchJSON[T any](ctx context.Context, request *rest.Request) (object T, err error) {
	result := request.SetHeader("Accept", "application/json").Timeout(access.Timeout).Do(ctx)
	data, err := result.Raw()
	if err != nil {
		return object, result.Error()
	}
	err = json.Unmarshal(data, &object)
	return object, err
}

// replicas returns the pods of a Deployment that have an address, and fails if there is none.
func (w *world) replicas(ctx context.Context, n Name) (parties []party, err error) {
	type deployment struct {
		Spec struct{ Selector *metav1.LabelSelector }
	}
	namespace := cmp.Or(n.Namespace, w.namespace)
	object, err := fetchJSON[deployment](ctx,
		w.api.Core.Get().AbsPath("/apis/apps/v1").Namespace(namespace).Resource("deployments").Name(n.Name))
	if err != nil {
		return nil, fmt.Errorf("in namespace %s: %w", namespace, err)
	}
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil {
		return nil, fmt.Errorf("the selector of Deployment %s/%s: %w", namespace, n.Name, err)
	}
	var list corev1.PodList
	request := w.api.Core.Get().Namespace(namespace).Resource("pods").Param("labelSelector", selector.String())
	if err := fetch(ctx, request, &list); err != nil {
		return nil, fmt.Errorf("listing the pods of Deployment %s/%s: %w", namespace, n.Name, err)
	}
	for i, object := range list.Items {
		pod := policywatch.Pod(&list.Items[i])
		switch {
		case object.DeletionTimestamp != nil || object.Spec.NodeName == "":
		case pod == nil: // it is on the host's network
			node, err := w.node(object.Spec.NodeName)
			if err != nil {
				return nil, err
			}
			parties = append(parties, node)
		case len(pod.Addrs) > 0:
			parties = append(parties, w.podParty(pod))
		}
	}
	if len(parties) == 0 {
		return nil, fmt.Errorf("the Deployment %s/%s has no pod with an address", namespace, n.Name)
	}
	return parties, nil
}
