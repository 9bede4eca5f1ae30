// Package namespacewatch reads the egress annotation of Namespaces from the API server. It writes nothing.
package namespacewatch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// lookUpTimeout is short, since a pod's start waits for the answer.
const lookUpTimeout = time.Second

// Follow mirrors all Namespaces until ctx ends. One with no annotation has the zero value.
func Follow(ctx context.Context, client *kube.Client, wake func()) *kube.Mirror[egress.Annotation] {
	return kube.NewMirror(ctx, client.Namespaces, convert, wake)
}

// LookUp reads one Namespace as it is now, which a watch may not have seen yet. It takes the right to list.
func LookUp(ctx context.Context, client *kube.Client, name string) (egress.Annotation, error) {
	var list corev1.NamespaceList
	selector := fields.OneTermEqualSelector("metadata.name", name).String()
	err := client.Core.Get().Resource("namespaces").Param("fieldSelector", selector).MaxRetries(0).
		Timeout(lookUpTimeout).Do(ctx).Into(&list)
	if err != nil || len(list.Items) == 0 {
		return egress.Annotation{}, err
	}
	return *convert(&list.Items[0]), nil
}

func convert(o *corev1.Namespace) *egress.Annotation {
	text, annotated := o.Annotations[owned.EgressAnnotation]
	if !annotated {
		return &egress.Annotation{}
	}
	return &egress.Annotation{Set: true, Text: text, UID: string(o.UID)}
}
