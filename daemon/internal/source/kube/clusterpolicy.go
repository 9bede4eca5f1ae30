package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"
)

// ClusterPolicies is the resource of ClusterNetworkPolicy.
const ClusterPolicies = "clusternetworkpolicies"

// clusterPolicyVersions have the same fields, so one Go type reads both.
var clusterPolicyVersions = []string{"v1beta1", "v1alpha2"}

// ClusterPolicyGroup returns the API group that serves ClusterPolicies, or nil
// if their definition is not installed. Asking takes no right.
func (c *Client) ClusterPolicyGroup(ctx context.Context) (*rest.RESTClient, error) {
	for _, version := range clusterPolicyVersions {
		data, err := c.Core.Get().AbsPath("/apis", v1alpha2.GroupName, version).
			SetHeader("Accept", runtime.ContentTypeJSON).Timeout(RequestTimeout).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			continue
		}
		var served metav1.APIResourceList
		if err == nil {
			err = json.Unmarshal(data, &served)
		}
		if err != nil {
			return nil, fmt.Errorf("asking whether ClusterNetworkPolicy is installed: %w", err)
		}
		if slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool {
			return r.Name == ClusterPolicies
		}) {
			return c.CustomGroup(schema.GroupVersion{Group: v1alpha2.GroupName, Version: version},
				&v1alpha2.ClusterNetworkPolicy{}, &v1alpha2.ClusterNetworkPolicyList{})
		}
	}
	return nil, nil
}

// CustomGroup returns an API group of custom resources, whose kinds have the names of the types.
func (c *Client) CustomGroup(version schema.GroupVersion, types ...runtime.Object) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, types...)
	metav1.AddToGroupVersion(scheme, version)
	config := &rest.Config{Host: c.Core.Get().AbsPath("/").URL().String(), APIPath: "/apis", QPS: -1}
	config.GroupVersion, config.ContentType = &version, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientForConfigAndClient(config, c.Core.Client)
}
