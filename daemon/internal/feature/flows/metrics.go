package flows

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/report/status"
)

// The bounds on the series. A combination that has been idle for long gives up its place.
const (
	mostCombinations = 512
	longestIdle      = time.Hour
)

type combination struct{ from, to, verdict string }

// metrics counts flows by namespace. It is for one goroutine, and can be scraped by any.
type metrics struct {
	connections, bytes *prometheus.CounterVec
	uncounted          prometheus.Counter
	historySize        prometheus.Gauge
	lastUsed           map[combination]time.Time
}

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{
		connections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "podway_flow_connections_total", Help: "Connections of pods. Each is counted on one node only.",
		}, []string{"from_namespace", "to_namespace", "verdict"}),
		bytes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "podway_flow_bytes_total", Help: "Bytes of those connections, as the client sends and receives them.",
		}, []string{"from_namespace", "to_namespace", "verdict", "direction"}),
		uncounted: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "podway_flow_uncounted_connections_total",
			Help: "Connections that are in no flow, since their pod had too many peers and ports at once.",
		}),
		historySize: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "podway_flow_history_bytes", Help: "The size of the flow history's files.",
		}),
		lastUsed: map[combination]time.Time{},
	}
	registry.MustRegister(m.connections, m.bytes, m.uncounted, m.historySize)
	return m
}

func namespaceOf(end status.FlowEnd) string {
	switch {
	case end.Unknown:
		return "(other)"
	case end.Pod.Name == "" && end.Node != "":
		return "(node)"
	}
	return cmp.Or(end.Pod.Namespace, "(outside)")
}

func (m *metrics) add(flow status.Flow) {
	if flow.NotCounted != "" {
		m.uncounted.Add(float64(flow.Connections))
	}
	if flow.NotCounted != "" || flow.AlsoOn != "" {
		return
	}
	c := combination{namespaceOf(flow.From), namespaceOf(flow.To), string(flow.Verdict)}
	if _, exists := m.lastUsed[c]; !exists && len(m.lastUsed) >= mostCombinations {
		c.from, c.to = "(other)", "(other)"
	}
	m.lastUsed[c] = flow.Time
	m.connections.WithLabelValues(c.from, c.to, c.verdict).Add(float64(flow.Connections))
	m.bytes.WithLabelValues(c.from, c.to, c.verdict, "sent").Add(float64(flow.BytesSent))
	m.bytes.WithLabelValues(c.from, c.to, c.verdict, "received").Add(float64(flow.BytesReceived))
}

func (m *metrics) forgetIdle(now time.Time) {
	for c, used := range m.lastUsed {
		if now.Sub(used) > longestIdle {
			delete(m.lastUsed, c)
			m.connections.DeleteLabelValues(c.from, c.to, c.verdict)
			m.bytes.DeleteLabelValues(c.from, c.to, c.verdict, "sent")
			m.bytes.DeleteLabelValues(c.from, c.to, c.verdict, "received")
		}
	}
}
