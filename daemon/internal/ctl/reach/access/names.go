package access

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Names lists the objects of a core resource, such as "pods", in all namespaces. It fetches only their metadata.
func (api API) Names(ctx context.Context, resource string) (names []status.Ref, err error) {
	body, err := api.Core.Get().Resource(resource).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	err = json.Unmarshal(body, &list)
	for _, object := range list.Items {
		names = append(names, status.Ref{Namespace: object.Namespace, Name: object.Name})
	}
	return names, err
}
