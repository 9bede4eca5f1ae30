package kube

import (
	"context"
	"errors"
	"net/url"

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
	// Publisher, which may be nil, is told what its own Node says.
	Publisher *Publisher
}

// watchedNode has published only for the daemon's own node.
type watchedNode struct {
	*cluster.Node
	published *published
}

// Run follows Nodes and service ranges until ctx ends.
func (s Source) Run(ctx context.Context) {
	go s.followServices(ctx)
	observe := func(n watchedNode) {
		if n.published != nil {
			s.Publisher.observe(n.published)
		}
	}
	report := s.reporter("nodes")
	Watch[*corev1.Node, watchedNode]{
		Group: s.Client.Core, Resource: "nodes",
		OnError: func(err error) {
			if s.Publisher != nil {
				s.Publisher.cutOff.Store(err != nil)
			}
			report(err)
		},
		Convert: func(o *corev1.Node) watchedNode {
			if s.Publisher != nil && o.Name == s.Publisher.node {
				return watchedNode{ConvertNode(o), publishedOn(o)}
			}
			return watchedNode{Node: ConvertNode(o)}
		},
		OnReplace: func(list []watchedNode) {
			nodes := make([]*cluster.Node, len(list))
			for i, n := range list {
				nodes[i] = n.Node
				observe(n)
			}
			s.Feed.ReplaceNodes(nodes)
		},
		OnUpdate: func(n watchedNode) {
			observe(n)
			s.Feed.SetNode(n.Name, n.Node)
		},
		OnDelete: func(n watchedNode) {
			if n.published != nil {
				s.Publisher.observe(nil)
			}
			s.Feed.SetNode(n.Name, nil)
		},
	}.Run(ctx)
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
				s.Client.Server, rootCause(err)))
		}
	}
}

// rootCause drops the URL and the ports, which differ from one try to the next.
func rootCause(err error) error {
	if u := (*url.Error)(nil); errors.As(err, &u) {
		err = u.Err
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
