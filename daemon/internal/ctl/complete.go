package ctl

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// offer completes a word with the names that find returns within a few seconds. A failure offers nothing.
func offer(find func(context.Context) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		names := find(ctx)
		for i := range names {
			names[i] = escape(names[i])
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func nodeNames(a *access.Access) cobra.CompletionFunc {
	return offer(func(ctx context.Context) []string {
		names, _ := a.NodeNames(ctx)
		return names
	})
}

func completeNodes(cmd *cobra.Command, a *access.Access) {
	_ = cmd.RegisterFlagCompletionFunc("node", nodeNames(a))
}

func completePods(t *target) cobra.CompletionFunc {
	return offer(func(ctx context.Context) []string { return t.spell("", t.objects(ctx, "pods")) })
}

func completeServices(t *target) cobra.CompletionFunc {
	return offer(func(ctx context.Context) []string { return t.spell("", t.objects(ctx, "services")) })
}

// completeEnds offers the two kinds of name that an end of a connection can have.
func completeEnds(t *target) cobra.CompletionFunc {
	return offer(func(ctx context.Context) []string {
		return append(t.spell("", t.objects(ctx, "pods")), t.spell("svc/", t.objects(ctx, "services"))...)
	})
}

func completeNamespaces(t *target) cobra.CompletionFunc {
	return offer(func(ctx context.Context) (names []string) {
		for _, namespace := range t.objects(ctx, "namespaces") {
			names = append(names, namespace.Name)
		}
		return names
	})
}

// spell writes objects as NAMESPACE/NAME. After --namespace, it writes that namespace's objects by name alone.
func (t target) spell(prefix string, objects []status.Ref) (names []string) {
	namespace, _ := t.cmd.Flags().GetString("namespace")
	for _, object := range objects {
		switch namespace {
		case "":
			names = append(names, prefix+object.String())
		case object.Namespace:
			names = append(names, prefix+object.Name)
		}
	}
	return names
}

// objects lists "pods", "services" or "namespaces": those that this node knows, or elsewhere those of the cluster.
func (t target) objects(ctx context.Context, resource string) (objects []status.Ref) {
	if t.coversCluster() || !t.onNode() {
		if api, err := t.API(); err == nil {
			objects, _ = api.Names(ctx, resource)
		}
		return objects
	}
	if resource == "services" {
		services, _ := askTarget(ctx, t, session.Services, session.None{})
		for _, service := range services {
			objects = append(objects, service.Ref)
		}
		return objects
	}
	leases, _ := askTarget(ctx, t, session.Leases, session.None{})
	for _, lease := range leases {
		if lease.Pod.Name != "" && resource == "namespaces" {
			objects = append(objects, status.Ref{Name: lease.Pod.Namespace})
		} else if lease.Pod.Name != "" {
			objects = append(objects, status.Ref{Namespace: lease.Pod.Namespace, Name: lease.Pod.Name})
		}
	}
	return objects
}
