package kube

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// APIUnavailable is the problem of a daemon that cannot read the cluster.
const APIUnavailable problem.Kind = "APIUnavailable"

// Source fills the feed from the API server.
type Source struct {
	Client   *Client
	Feed     *cluster.Feed
	Problems *problem.List
	// Foreign is nil unless the cluster is being taken over from another network.
	Foreign cluster.Recogniser
}

// Follow fills the feed with Nodes and service ranges until ctx ends. It does not block.
func (s Source) Follow(ctx context.Context) {
	go s.followServices(ctx)
	Reader[*corev1.Node, cluster.Node]{
		Convert: ConvertNodeOf(s.Foreign), OnError: s.reporter("nodes"),
		OnReplace: func(nodes map[Key]*cluster.Node) { s.Feed.ReplaceNodes(slices.Collect(maps.Values(nodes))) },
		OnUpdate:  func(key Key, n *cluster.Node) { s.Feed.SetNode(key.Name, n) },
	}.Follow(ctx, s.Client.Nodes)
}

// OneNode returns a reader that calls changed with each version of one Node, and with nil while there is none.
func OneNode[V any](name string, convert func(*corev1.Node) *V, changed func(*V)) Reader[*corev1.Node, V] {
	return Reader[*corev1.Node, V]{
		Convert: func(o *corev1.Node) *V {
			if o.Name != name {
				return nil
			}
			return convert(o)
		},
		OnReplace: func(nodes map[Key]*V) { changed(nodes[Key{Name: name}]) },
		OnUpdate: func(key Key, value *V) {
			if key.Name == name {
				changed(value)
			}
		},
	}
}

func (s Source) reporter(resource string) func(error) {
	source := problem.Source("watching " + resource)
	return func(err error) {
		var status apierrors.APIStatus
		switch {
		case err == nil:
			s.Problems.Set(source)
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			s.Problems.Set(source, problem.New(APIUnavailable,
				"reading %s: %v; give the daemon's account the rights in conf/podway.yaml", resource, err))
		case errors.As(err, &status):
			s.Problems.Set(source, problem.New(APIUnavailable,
				"reading %s: the API server at %s answers with status %d; the network stays as it is meanwhile",
				resource, s.Client.Server, status.Status().Code))
		default:
			s.Problems.Set(source, problem.New(APIUnavailable,
				"cannot reach the API server at %s: %v; the network stays as it is meanwhile. If that is a ClusterIP "+
					"and no kube-proxy serves it, pass the real address with --api-server, the chart's value apiServer",
				s.Client.Server, RootCause(err)))
		}
	}
}

// RootCause drops the URL and the ports, which differ from one try to the next.
func RootCause(err error) error {
	if u := (*url.Error)(nil); errors.As(err, &u) {
		err = u.Err
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
