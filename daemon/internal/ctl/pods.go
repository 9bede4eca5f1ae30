package ctl

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/report/status"
)

// parsePod reads NAMESPACE/NAME, or NAME beside the value of --namespace, which may be empty.
func parsePod(text, namespace string) (status.Ref, error) {
	pod := status.Ref{Namespace: namespace, Name: text}
	before, after, qualified := strings.Cut(text, "/")
	if qualified {
		pod = status.Ref{Namespace: before, Name: after}
	}
	badNamespace := (qualified || namespace != "") && len(validation.IsDNS1123Label(pod.Namespace)) > 0
	if badNamespace || len(validation.IsDNS1123Subdomain(pod.Name)) > 0 {
		return pod, wrongCall("%.320q is no pod's name; write it as NAMESPACE/NAME", text)
	}
	if cmp.Or(namespace, pod.Namespace) != pod.Namespace {
		return pod, wrongCall("the pod %s is not in the namespace %.80q of --namespace", pod, namespace)
	}
	return pod, nil
}

// locatePod returns how the pod's node knows it, and that node, or "" for this machine.
// ifHostNetwork is the advice for a pod that has no network of its own.
func locatePod(ctx context.Context, t target, given, ifHostNetwork string) (pod, node string, err error) {
	if !t.coversCluster() {
		return given, t.node, nil
	}
	if _, err := netip.ParseAddr(given); err == nil {
		return "", "", wrongCall("say with --node which node has that address, or give the pod's name")
	}
	api, err := t.API()
	if err != nil {
		return "", "", fmt.Errorf("%w; say with --node where the pod runs", err)
	}
	namespace, name, qualified := strings.Cut(given, "/")
	if !qualified {
		namespace, name = api.Namespace, given
	}
	pod = namespace + "/" + name
	var object corev1.Pod
	err = api.Core.Get().Namespace(namespace).Resource("pods").Name(name).Timeout(access.Timeout).Do(ctx).Into(&object)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("finding the pod %.320q: %w", pod, err)
	case object.Spec.NodeName == "":
		return "", "", fmt.Errorf("the pod %s is on no node yet", pod)
	case object.Spec.HostNetwork:
		return "", "", fmt.Errorf("the pod %s is on its node's network; %s %s", pod, ifHostNetwork,
			object.Spec.NodeName)
	}
	return pod, object.Spec.NodeName, nil
}
