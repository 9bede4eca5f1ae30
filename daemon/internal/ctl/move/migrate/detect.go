package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

// Detect finds the network that the cluster runs, or ran before Podway.
func (c Cluster) Detect(ctx context.Context) (*foreign.Driver, error) {
	var nodes corev1.NodeList
	if err := c.API.Core.Get().Resource("nodes").Timeout(access.Timeout).Do(ctx).Into(&nodes); err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	sets, err := c.API.DaemonSets(ctx)
	if err != nil {
		return nil, err
	}
	var own daemonSets
	for i, set := range sets {
		if set.Namespace == c.Access.Namespace && set.Name == "podway" {
			own.podway = &sets[i]
		}
	}
	return detect(nodes.Items, sets, own.flag("take-over"))
}

// detect takes the networks whose annotations a Node has. Several may have left theirs, and Canal has flannel's.
// Among those, it prefers one whose DaemonSet exists, and then the one that the chart was given.
func detect(nodes []corev1.Node, sets []appsv1.DaemonSet, installedFor string) (*foreign.Driver, error) {
	var running, installed, annotated *foreign.Driver
	for _, driver := range drivers.All {
		recognised := func(o corev1.Node) bool { return driver.Recognise(o.Name, o.Annotations) != nil }
		if !slices.ContainsFunc(nodes, recognised) {
			continue
		}
		annotated = cmp.Or(annotated, driver)
		if driver.Name == installedFor {
			installed = driver
		}
		hasSet := slices.ContainsFunc(sets, func(set appsv1.DaemonSet) bool { return runs(driver, set) })
		if hasSet && (running == nil || driver == installed) {
			running = driver
		}
	}
	if annotated == nil {
		return nil, fmt.Errorf("no Node has the annotations of %s. Calico with the etcd datastore writes none, and "+
			"cannot be taken over. For that and for other networks, see docs/other-networks.md",
			strings.Join(drivers.Names(), ", "))
	}
	return cmp.Or(running, installed, annotated), nil
}

func runs(driver *foreign.Driver, set appsv1.DaemonSet) bool {
	return driver.IsDaemonSet(set.Name) && set.Spec.Template.Spec.HostNetwork
}
