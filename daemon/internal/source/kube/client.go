// Package kube reads the cluster from the API server. It writes nothing, and links only the API groups in use.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"

	"github.com/podway/podway/internal/version"
)

// RequestTimeout bounds every request but a watch.
const RequestTimeout = 15 * time.Second

// Client speaks protobuf to the API groups that Podway uses.
type Client struct {
	Core, Networking, Discovery *rest.RESTClient
	// Server is the API server's URL.
	Server string

	// The kinds that several features read. EndpointSlices leaves out those of headless Services.
	Nodes          *Kind[*corev1.Node]
	Namespaces     *Kind[*corev1.Namespace]
	Pods           *Kind[*corev1.Pod]
	Services       *Kind[*corev1.Service]
	EndpointSlices *Kind[*discoveryv1.EndpointSlice]

	addresses
	dialer *connrotation.Dialer
}

// Reconnect ends all connections, so that watches open new ones. One from an
// address that the node has lost would take most of a minute to time out.
func (c *Client) Reconnect() { c.dialer.CloseAll() }

// LoadConfig reads a kubeconfig, or the pod's own credentials if the path is
// empty. A server that is not empty replaces the address found there.
func LoadConfig(kubeconfig, server string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.BuildConfigFromFlags(server, kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("reading --kubeconfig %s: %w", kubeconfig, err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the API server: %w; outside a pod, pass --kubeconfig or --cluster-file", err)
	}
	config.Host = cmp.Or(server, recordedServer(kubeletConfigs), config.Host)
	return config, nil
}

// NewClient returns a client. It makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, networkingv1.AddToScheme, discoveryv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.UserAgent = "podway/" + version.String()
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.DisableCompression = true // the API server's CPU is scarcer than the cluster's network
	config.QPS = -1                  // callers pace themselves
	c := &Client{Server: config.Host}
	if config.Dial == nil {
		config.Dial = c.dial
	}
	c.dialer = connrotation.NewDialer(config.Dial)
	config.Dial = c.dialer.DialContext
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the connection to %s: %w", config.Host, err)
	}
	group := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config.APIPath, config.GroupVersion = path, &version
		return rest.RESTClientForConfigAndClient(config, httpClient)
	}
	if c.Core, err = group("/api", corev1.SchemeGroupVersion); err != nil {
		return nil, err
	}
	c.Discovery, err = group("/apis", discoveryv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	c.Nodes = NewKind[*corev1.Node](c.Core, "nodes")
	c.Namespaces = NewKind[*corev1.Namespace](c.Core, "namespaces")
	c.Pods = NewKind[*corev1.Pod](c.Core, "pods")
	c.Services = NewKind[*corev1.Service](c.Core, "services")
	c.EndpointSlices = NewKind[*discoveryv1.EndpointSlice](c.Discovery, "endpointslices")
	c.EndpointSlices.labels = "!" + corev1.IsHeadlessService
	c.Networking, err = group("/apis", networkingv1.SchemeGroupVersion)
	return c, err
}

// sleep waits, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
