package calico

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	model "github.com/podway/podway/daemon/internal/model/calico"
	"github.com/podway/podway/daemon/internal/source/kube"
)

var groupVersion = schema.GroupVersion{Group: "crd.projectcalico.org", Version: "v1"}

// objects writes to the API server.
type objects struct{ api *kube.Client }

// send does not fail if another write came first. The watch then shows that one, and the next pass decides anew.
func send[T any](ctx context.Context, request *rest.Request, path string, body T) error {
	data, _ := json.Marshal(body)
	_, err := request.AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).Body(data).
		Timeout(kube.RequestTimeout).DoRaw(ctx)
	if err == nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("writing %s: %w", path, kube.RootCause(err))
}

func (o objects) with(verb string) *rest.Request {
	return o.api.Core.Verb(verb).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

func typeOf(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: groupVersion.String(), Kind: kind}
}

// writeBlocks bases each write on the version that was read.
func (o objects) writeBlocks(ctx context.Context, blocks []*model.Block) (err error) {
	const path = model.API + "ipamblocks"
	for _, b := range blocks {
		name := model.ObjectName(b.CIDR)
		spec, _ := json.Marshal(b)
		object := IPAMBlock{ObjectMeta: metav1.ObjectMeta{ResourceVersion: b.ResourceVersion}, Spec: spec}
		switch {
		case b.ResourceVersion == "":
			object.TypeMeta, object.Name = typeOf("IPAMBlock"), name
			object.Labels = map[string]string{model.ManagedBy: model.MadeByPodway}
			err = errors.Join(err, send(ctx, o.with("POST"), path, object))
		case b.IsPodways && b.IsEmpty():
			unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &b.ResourceVersion}}
			err = errors.Join(err, send(ctx, o.with("DELETE"), path+"/"+name, unchanged))
		default:
			err = errors.Join(err, send(ctx, o.api.Core.Patch(types.MergePatchType), path+"/"+name, object))
		}
	}
	return err
}

func (o objects) createPool(ctx context.Context, pool model.Pool) error {
	return send(ctx, o.with("POST"), model.API+"ippools", struct {
		metav1.TypeMeta
		model.Pool
	}{typeOf("IPPool"), pool})
}

func (o objects) deletePool(ctx context.Context, pool model.Pool) error {
	return send(ctx, o.with("DELETE"), model.API+"ippools/"+pool.Metadata.Name, metav1.DeleteOptions{})
}

func (o objects) annotate(ctx context.Context, node string, annotations map[string]string) error {
	patch := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}
	return send(ctx, o.api.Core.Patch(types.MergePatchType), "/api/v1/nodes/"+node, patch)
}

func (o objects) removeAnnotation(ctx context.Context, node, key string) error {
	patch := json.RawMessage(fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, key))
	return send(ctx, o.api.Core.Patch(types.MergePatchType), "/api/v1/nodes/"+node, patch)
}
