package testkit

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/podway/podway/internal/lab"
)

// Promises checks, with TCP and full-size segments in every family, that each
// pod reaches each pod and node, that each node reaches each pod, and that
// every server sees the address that its client sent from.
func Promises(pods []*lab.Pod, timeout time.Duration) error {
	var (
		wg   sync.WaitGroup
		mu   sync.Mutex
		errs []error
	)
	reach := func(from *lab.Host, to []netip.Addr) {
		for _, addr := range to {
			wg.Go(func() {
				err := from.ReachUntranslated(addr, timeout)
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, err)
			})
		}
	}
	nodes := map[*lab.Node]bool{}
	for _, pod := range pods {
		nodes[pod.Node] = true
	}
	for _, pod := range pods {
		if len(pod.Addrs) == 0 {
			return fmt.Errorf("%s has no address", pod.Name)
		}
		for _, other := range pods {
			reach(pod.Host, other.Addrs)
		}
		for node := range nodes {
			reach(node.Host, pod.Addrs)
			for _, addr := range node.Addrs {
				if addr.Is4() == pod.Addrs[0].Is4() || len(pod.Addrs) > 1 {
					reach(pod.Host, []netip.Addr{addr})
				}
			}
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// WaitPromises waits until Promises holds.
func WaitPromises(t lab.T, pods []*lab.Pod) {
	t.Helper()
	timeout := 200 * time.Millisecond // longer each time, for a slow machine
	lab.Eventually(t, "the promises hold", func() error {
		timeout = min(timeout*3/2, 10*time.Second)
		return Promises(pods, timeout)
	})
}
