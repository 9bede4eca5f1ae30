package bgp

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/report/metrics"
)

var (
	sessionUp    = metrics.Describe("bgp_session_up", "1 while the session with a router is established.", "router")
	sessionDrops = metrics.Describe("bgp_session_drops_total", "Times that an established session ended.", "router")
	routesSent   = metrics.Describe("bgp_announced_routes", "Routes that a router has from this node.", "router")
)

type sessionMetrics struct{ part *part }

func (sessionMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- sessionUp
	out <- sessionDrops
	out <- routesSent
}

func (m sessionMetrics) Collect(out chan<- prometheus.Metric) {
	for _, s := range m.part.describe() {
		up, router := 0.0, s.Peer.String()
		if s.Up {
			up = 1
		}
		out <- prometheus.MustNewConstMetric(sessionUp, prometheus.GaugeValue, up, router)
		out <- prometheus.MustNewConstMetric(sessionDrops, prometheus.CounterValue, float64(s.Drops), router)
		out <- prometheus.MustNewConstMetric(routesSent, prometheus.GaugeValue, float64(len(s.Announced)), router)
	}
}
