package announce

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/report/metrics"
	"github.com/podway/podway/daemon/internal/report/status"
)

func (p *lanPart) describe(s *status.Node) {
	view := p.Balancer.Get()
	if view == nil {
		return
	}
	for _, a := range slices.SortedFunc(maps.Keys(view.Addresses), netip.Addr.Compare) {
		address := status.BalancerAddress{Address: a}
		address.Link, address.Holder = p.links.Find(a)
		if address.Holder == view.Self && view.Health != election.Healthy {
			address.HolderHealth = view.Health.String()
		}
		for _, service := range view.Addresses[a].Services {
			address.Services = append(address.Services, status.Ref(service.Ref))
		}
		s.LoadBalancer = append(s.LoadBalancer, address)
	}
}

var (
	addressCount = metrics.Describe("load_balancer_addresses",
		"LoadBalancer addresses on this node's links, by who answers for them.", "holder")
	takenCount = metrics.Describe("load_balancer_takeovers_total",
		"Times that this node began to answer for an address.")
)

type addressMetrics struct{ part *lanPart }

func (addressMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- addressCount
	out <- takenCount
}

func (m addressMetrics) Collect(out chan<- prometheus.Metric) {
	var s status.Node
	m.part.describe(&s)
	counts := map[string]float64{"self": 0, "other": 0, "none": 0}
	for _, a := range s.LoadBalancer {
		switch {
		case a.Holder == m.part.Node.NodeName:
			counts["self"]++
		case a.Holder != "":
			counts["other"]++
		case a.Link != "":
			counts["none"]++
		}
	}
	for holder, count := range counts {
		out <- prometheus.MustNewConstMetric(addressCount, prometheus.GaugeValue, count, holder)
	}
	out <- prometheus.MustNewConstMetric(takenCount, prometheus.CounterValue, float64(m.part.taken.Load()))
}
