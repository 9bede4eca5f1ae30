// Package metrics shows the daemon's state to Prometheus. It reads that state
// when it is scraped, and no label names a pod or a peer, so the number of
// series is the same in a cluster of any size.
package metrics

import (
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
)

// State is what one scrape shows.
type State struct {
	status.Node
	// Handshakes has the time of the last one for each peer that had one.
	Handshakes []time.Time
}

// Handler serves the metrics of a daemon that starts now.
func Handler(dataDir string, state func() State) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&node{state: state}, newCalls(dataDir),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Of the runtime's series, this is the one that shows a leak.
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "go_goroutines", Help: "Goroutines of the daemon.",
	},
		func() float64 { return float64(runtime.NumGoroutine()) }))
	// A compressor would cost more memory than the whole page.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		DisableCompression: true, MaxRequestsInFlight: 4, ErrorHandling: promhttp.ContinueOnError,
	})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("podway_"+name, help, labels, nil)
}

var (
	buildInfo    = describe("build_info", "The daemon's version.", "version")
	ready        = describe("ready", "1 once the routes are in place and the CNI config is written.")
	addresses    = describe("addresses", "Addresses of the node's pod ranges.", "state", "family")
	peers        = describe("peers", "Other nodes, by the path to their first pod range.", "path")
	problems     = describe("problems", "Things that need a person now.", "kind")
	syncs        = describe("syncs_total", "Passes that planned the node or a peer anew.", "result")
	repairs      = describe("repairs_total", "Passes that undid another program's change.")
	fastPathOn   = describe("fast_path", "1 while the eBPF fast path is on.")
	isolated     = describe("policy_isolated_pods", "Pods of this node that a NetworkPolicy isolates.", "direction")
	policyDrops  = describe("policy_drops_total", "Packets that NetworkPolicy denied.", "direction")
	handshakeAge = describe("wireguard_handshake_age_seconds",
		"Time since the last handshake, of the peer for which it is longest.")
	noHandshake = describe("wireguard_peers_without_handshake", "Encrypted peers that never had a handshake.")
)

type node struct {
	state func() State
	drops drops
}

// Describe sends nothing, as some series exist only at times.
func (*node) Describe(chan<- *prometheus.Desc) {}

func (n *node) Collect(out chan<- prometheus.Metric) {
	s, dropped := n.drops.read(n.state)
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	counter := func(d *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
	}
	gauge(buildInfo, 1, s.Version)
	gauge(ready, oneIf(s.Ready))
	gauge(fastPathOn, oneIf(s.FastPath.State == fastpath.On))
	for _, r := range s.Ranges {
		family := "ipv4"
		if r.Range.Addr().Is6() {
			family = "ipv6"
		}
		gauge(addresses, float64(r.Used), "used", family)
		gauge(addresses, float64(r.Free), "free", family)
	}
	for _, path := range plan.Paths {
		gauge(peers, float64(s.Peers[path]), string(path))
	}
	byKind := map[problem.Kind]float64{plan.PodRangeRefused: 0, plan.PeerUnreachable: 0}
	for _, p := range s.Problems {
		byKind[p.Kind]++
	}
	for kind, count := range byKind {
		gauge(problems, count, string(kind))
	}
	counter(syncs, s.Counters.Syncs-s.Counters.FailedSyncs, "ok")
	counter(syncs, s.Counters.FailedSyncs, "error")
	counter(repairs, s.Counters.Repairs)
	for d, sums := range dropped {
		gauge(isolated, float64(sums.pods), d.String())
		counter(policyDrops, sums.packets, d.String())
	}
	if s.Encryption != nil {
		var longest time.Duration
		for _, at := range s.Handshakes {
			longest = max(longest, time.Since(at))
		}
		gauge(handshakeAge, longest.Seconds())
		gauge(noHandshake, float64(max(s.Peers[plan.Encrypted]-len(s.Handshakes), 0)))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
