package flannel

import (
	"context"
	"fmt"

	"github.com/containernetworking/cni/libcni"

	"github.com/podway/podway/internal/lab"
)

func (n *node) cachingRuntime() *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir([]string{n.BinDir}, n.flanneld.StateDir, nil)
}

// waitCachedUnder waits until CRI-O would send DEL for the pods to a network's current config, and to no other.
func (n *node) waitCachedUnder(network string, pods ...*lab.Pod) {
	for _, pod := range pods {
		lab.Eventually(n.w.t, pod.Name+" is cached under "+network, func() error {
			cached, err := n.cachingRuntime().GetCachedAttachments(pod.Runtime.ContainerID)
			if err != nil || len(cached) != 1 {
				return fmt.Errorf("the cache has %d entries: %w", len(cached), err)
			}
			if entry := cached[0]; entry.Network != network || entry.Config != nil || len(entry.CniArgs) == 0 {
				return fmt.Errorf("it is under %s, with %v and %q", entry.Network, entry.CniArgs, entry.Config)
			}
			return nil
		})
	}
}

// checkWithForeignResult sends CHECK with the result of another network's ADD. Calico's lists a route that no pod has.
func (n *node) checkWithForeignResult(pod *lab.Pod) {
	pod.Run("ip", "route", "delete", n.w.config.Networks[0].String())
	lab.Must(n.w.t, "CHECK with flannel's result", n.CNI(
		func(ctx context.Context, _ *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
			list.Plugins = list.Plugins[:1]
			return n.cachingRuntime().CheckNetworkList(ctx, list, pod.Runtime)
		}))
}
