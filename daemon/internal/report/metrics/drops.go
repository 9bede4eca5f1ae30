package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// drops turns the kernel's counters, which come and go with pods, into sums that only grow.
type drops struct {
	mu      sync.Mutex
	byLink  [2]map[string]uint64
	packets [2]uint64
	// byNamespace has only the namespaces that have an isolated pod here now.
	byNamespace map[string]uint64
}

type dropSums struct {
	pods    int
	packets uint64
}

// read takes the state under the lock, so that an older one never follows a newer.
func (d *drops) read(state func() status.Node) (status.Node, map[policy.Direction]dropSums) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, sums := state(), map[policy.Direction]dropSums{}
	byNamespace := map[string]uint64{}
	for _, pod := range s.Policy.Pods {
		byNamespace[pod.Pod.Namespace] = d.byNamespace[pod.Pod.Namespace]
	}
	for _, direction := range policy.Directions {
		now := map[string]uint64{}
		for _, pod := range s.Policy.Pods {
			isolation := [2]status.Isolation{policy.Ingress: pod.Ingress, policy.Egress: pod.Egress}[direction]
			if !isolation.Isolated {
				continue
			}
			before := d.byLink[direction][pod.Link]
			if isolation.Denied < before { // the counter was made anew
				before = 0
			}
			now[pod.Link] = isolation.Denied
			d.packets[direction] += isolation.Denied - before
			byNamespace[pod.Pod.Namespace] += isolation.Denied - before
		}
		d.byLink[direction], sums[direction] = now, dropSums{len(now), d.packets[direction]}
	}
	d.byNamespace = byNamespace
	return s, sums
}

var namespaceDrops = Describe("policy_namespace_drops_total",
	"Packets that policy denied, by the namespace of the pod whose policies did.", "namespace")

// collect sends the sums by namespace, as of the last read.
func (d *drops) collect(out chan<- prometheus.Metric) {
	d.mu.Lock()
	byNamespace := d.byNamespace
	d.mu.Unlock()
	for namespace, packets := range byNamespace {
		out <- prometheus.MustNewConstMetric(namespaceDrops, prometheus.CounterValue, float64(packets), namespace)
	}
}
