package ctl

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// selection is the values of --namespace and --pod. An empty part selects all.
type selection struct {
	status.Ref
	target *target
}

// namespaceFlags defines --namespace.
func namespaceFlags(t *target, usage string) *selection {
	s := &selection{target: t}
	t.cmd.Flags().StringVarP(&s.Namespace, "namespace", "n", "", usage)
	_ = t.cmd.RegisterFlagCompletionFunc("namespace", completeNamespaces(t))
	t.cmd.PreRunE = func(*cobra.Command, []string) error { return s.parse() }
	return s
}

// podFlags defines --namespace and --pod, for things that have two ends.
func podFlags(t *target, things string) *selection {
	s := namespaceFlags(t, "only "+things+" that have an end in this `namespace`")
	t.cmd.Flags().StringVar(&s.Name, "pod", "", "only "+things+" from or to this `[NAMESPACE/]NAME`")
	_ = t.cmd.RegisterFlagCompletionFunc("pod", completePods(t))
	return s
}

func (s *selection) parse() (err error) {
	if s.Namespace != "" && len(validation.IsDNS1123Label(s.Namespace)) > 0 {
		return wrongCall("%.80q is no namespace's name", s.Namespace)
	}
	if s.Name != "" {
		s.Ref, err = parsePod(s.Name, s.Namespace)
	}
	return err
}

// mustExist tells a misspelt name from a pod or namespace that has nothing to show. Call it for an empty answer.
func (s *selection) mustExist(ctx context.Context, nodes *access.Group) error {
	if s.Ref == (status.Ref{}) {
		return nil
	}
	name := path.Join(s.Namespace, s.Name)
	exists, err := s.existsInAPI(ctx)
	if err == nil && !exists {
		return fmt.Errorf("the cluster has no pod or namespace %q", name)
	}
	if err == nil {
		return nil
	}
	return mustBeKnown(ctx, nodes, s.Ref)
}

// mustBeKnown asks the nodes whether a name exists.
func mustBeKnown(ctx context.Context, nodes *access.Group, name status.Ref) error {
	for _, answer := range access.Ask(ctx, nodes, session.Knows, name) {
		if answer.Value || answer.Err != nil { // a node that does not answer may have the pod
			return nil
		}
	}
	return fmt.Errorf("no pod or namespace %q is known on the nodes that were asked",
		path.Join(name.Namespace, name.Name))
}

func (s *selection) existsInAPI(ctx context.Context) (bool, error) {
	if !s.target.coversCluster() && s.target.onNode() {
		return false, errors.New("on a node, a command needs no API server")
	}
	api, err := s.target.API()
	if err != nil {
		return false, err
	}
	if s.Name == "" {
		err := api.Core.Get().Resource("namespaces").Name(s.Namespace).Timeout(access.Timeout).Do(ctx).Error()
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	}
	var pods corev1.PodList
	err = api.Core.Get().Namespace(s.Namespace).Resource("pods").Param("fieldSelector", "metadata.name="+s.Name).
		Timeout(access.Timeout).Do(ctx).Into(&pods)
	return len(pods.Items) > 0, err
}
