// Package access reaches the cluster and its nodes with the operator's own rights.
package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/clusterfile"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// Timeout bounds a request to the API server.
const Timeout = time.Minute

// ErrNoKubeconfig is the cause when no API server is known.
var ErrNoKubeconfig = errors.New("there is no kubeconfig")

// Access holds the flags that say where the cluster is. Set them before the first call.
type Access struct {
	// Local is this machine, if it is a node.
	Local               session.Node
	Kubeconfig, Context string
	// ClusterFile, if set, takes the place of the API server.
	ClusterFile string
	// Namespace holds Podway's pods.
	Namespace string
	// Exec, if set, is a command that runs podwayctl on the node "{node}".
	Exec string

	once sync.Once
	api  API
	err  error
}

// API is the API server.
type API struct {
	*kube.Client
	// Namespace is the one that the kubeconfig's context names.
	Namespace string
	config    *rest.Config
}

// API finds the kubeconfig as kubectl does.
func (a *Access) API() (API, error) {
	a.once.Do(func() { a.api, a.err = a.openAPI() })
	return a.api, a.err
}

func (a *Access) openAPI() (API, error) {
	if a.ClusterFile != "" {
		return API{}, fmt.Errorf("%w with --cluster-file", ErrNoKubeconfig)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.Kubeconfig
	rules.MigrationRules = nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: a.Context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return API{}, ErrNoKubeconfig
	}
	if err != nil {
		return API{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	namespace, _, _ := loader.Namespace()
	client, err := kube.NewClient(config)
	return API{Client: client, Namespace: namespace, config: config}, err
}

// NodeNames returns the names of Nodes.
func (a *Access) NodeNames(ctx context.Context) (names []string, err error) {
	nodes, err := a.Nodes(ctx)
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names, err
}

// Nodes returns the cluster's nodes by name, less those that do not run Linux.
func (a *Access) Nodes(ctx context.Context) (nodes []*cluster.Node, err error) {
	if a.ClusterFile != "" {
		c, err := clusterfile.Load(a.ClusterFile)
		if err != nil {
			return nil, err
		}
		nodes = c.Nodes
	} else {
		nodes, err = a.listNodes(ctx)
	}
	slices.SortFunc(nodes, func(x, y *cluster.Node) int { return strings.Compare(x.Name, y.Name) })
	return nodes, err
}

func (a *Access) listNodes(ctx context.Context) (nodes []*cluster.Node, err error) {
	api, err := a.API()
	if errors.Is(err, ErrNoKubeconfig) {
		return nil, fmt.Errorf("%w; pass --kubeconfig or --cluster-file", err)
	} else if err != nil {
		return nil, err
	}
	var list corev1.NodeList
	err = api.Core.Get().Resource("nodes").Param("labelSelector", corev1.LabelOSStable+"!=windows").Timeout(Timeout).
		Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	for i := range list.Items {
		nodes = append(nodes, kube.ConvertNode(&list.Items[i]))
	}
	return nodes, nil
}

// CheckNodeName refuses what cannot be a node's name. A name that passes is safe on a command line.
func CheckNodeName(node string) error {
	if len(validation.IsDNS1123Subdomain(node)) > 0 {
		return fmt.Errorf("%.80q is not a node's name, which has lower-case letters, digits, '-' and '.'", node)
	}
	return nil
}

// Dial starts a session on a node, or on this machine if the name is empty.
func (a *Access) Dial(ctx context.Context, node string) (*session.Client, error) {
	transport, err := a.transport(ctx, node)
	if err != nil {
		return nil, err
	}
	return session.Start(transport)
}

func (a *Access) transport(ctx context.Context, node string) (session.Transport, error) {
	here := func(ctx context.Context, in *os.File, out io.Writer) error { return a.Local.Serve(ctx, in, out) }
	if node == "" {
		return here, nil
	}
	if err := CheckNodeName(node); err != nil {
		return nil, err
	}
	if a.Exec != "" {
		return program(a.Exec, node)
	}
	transport, err := a.pod(ctx, node)
	if err == nil {
		return transport, nil
	}
	if state, _ := (local.Client{DataDir: a.Local.DataDir}).Node(ctx); state.Name == node {
		return here, nil
	}
	if errors.Is(err, ErrNoKubeconfig) {
		err = fmt.Errorf("%w, so node %s can be reached only with a command such as --exec 'ssh root@{node} podwayctl'",
			err, node)
	}
	return nil, err
}
