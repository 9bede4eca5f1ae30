// Package workloadwatch follows the Pods and Services by which flows are named. It writes nothing.
package workloadwatch

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
)

// Watch tells of each change. Its functions must not block. An object is nil before it exists, and afterwards.
type Watch struct {
	OnPod     func(before, after *workload.Pod)
	OnService func(before, after *services.Service)
}

// Start follows the objects until ctx ends. The function that it returns gives the cause while a watch fails.
func (w Watch) Start(ctx context.Context, client *kube.Client) (failure func() error) {
	pods := &kube.Mirror[workload.Pod]{
		Wake: func() {}, OnChange: func(_ kube.Key, before, after *workload.Pod) { w.OnPod(before, after) },
	}
	frontends := &kube.Mirror[services.Service]{
		Wake: func() {}, OnChange: func(_ kube.Key, before, after *services.Service) { w.OnService(before, after) },
	}
	kube.Fill(ctx, pods, client.Pods, pod)
	kube.Fill(ctx, frontends, client.Services, servicewatch.Service)
	return func() error { return cmp.Or(pods.Err(), frontends.Err()) }
}

func pod(object *corev1.Pod) *workload.Pod {
	p := policywatch.Pod(object)
	if p == nil {
		return nil
	}
	var owner workload.Owner
	if controller := metav1.GetControllerOfNoCopy(object); controller != nil {
		owner = workload.Owner{Kind: controller.Kind, Name: controller.Name}
	}
	return &workload.Pod{
		Ref: p.Ref, Workload: workload.Name(p.Name, owner, p.Labels), Labels: workload.Labels(p.Labels), Addrs: p.Addrs,
		Node: p.Node, HostPorts: p.HostPorts,
	}
}
