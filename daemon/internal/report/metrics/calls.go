package metrics

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/internal/calllog"
)

// verbs leaves out STATUS, which is logged only when it fails.
var verbs = []string{"ADD", "DEL", "CHECK", "GC"}

// calls follows the plugin's log, since the plugin itself lives for milliseconds.
type calls struct {
	mu       sync.Mutex
	tail     *calllog.Tail
	since    time.Time
	duration *prometheus.HistogramVec
	failures *prometheus.CounterVec
}

func newCalls(dataDir string) *calls {
	c := &calls{
		tail: calllog.NewTail(dataDir), since: time.Now(),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "podway_plugin_call_duration_seconds", Help: "Time that calls of the CNI plugin took.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, 1, 10},
		}, []string{"verb"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "podway_plugin_call_failures_total", Help: "Calls of the CNI plugin that failed.",
		}, []string{"verb"}),
	}
	for _, verb := range verbs {
		c.duration.WithLabelValues(verb)
		c.failures.WithLabelValues(verb)
	}
	return c
}

func (c *calls) Describe(out chan<- *prometheus.Desc) {
	c.duration.Describe(out)
	c.failures.Describe(out)
}

func (c *calls) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	news, _ := c.tail.Next() // the next scrape tries again
	for _, call := range news {
		// An earlier daemon has counted the older ones.
		if call.Time.Before(c.since) || !slices.Contains(verbs, call.Verb) {
			continue
		}
		c.duration.WithLabelValues(call.Verb).Observe(call.Duration.Seconds())
		if call.Error != "" {
			c.failures.WithLabelValues(call.Verb).Inc()
		}
	}
	c.duration.Collect(out)
	c.failures.Collect(out)
}
