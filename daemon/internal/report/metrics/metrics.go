// Package metrics shows the daemon's state to Prometheus. It reads that state
// when it is scraped, and no label names a pod or a peer, so the number of
// series is the same in a cluster of any size.
package metrics

import (
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Handler serves the metrics of a daemon that starts now: those that follow
// from its state, and those that features have put into the registry.
func Handler(registry *prometheus.Registry, dataDir string, state func() status.Node) http.Handler {
	registry.MustRegister(&node{state: state}, newCalls(dataDir))
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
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

// Describe names one of Podway's series.
func Describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("podway_"+name, help, labels, nil)
}

var (
	buildInfo    = Describe("build_info", "The daemon's version.", "version")
	ready        = Describe("ready", "1 once the routes are in place and the CNI config is written.")
	addresses    = Describe("addresses", "Addresses of the node's pod ranges.", "state", "family")
	peers        = Describe("peers", "Other nodes, by the path to their first pod range.", "path")
	extraRanges  = Describe("extra_ranges", "Pod ranges that the node serves beside its podCIDRs.")
	peerHealth   = Describe("peer_health", "Other nodes, by what probes along their path show.", "state")
	problems     = Describe("problems", "Things that need a person now.", "kind")
	syncs        = Describe("syncs_total", "Passes that planned the node or a peer anew.", "result")
	repairs      = Describe("repairs_total", "Passes that undid another program's change.")
	fastPathOn   = Describe("fast_path", "1 while the eBPF fast path is on.")
	isolated     = Describe("policy_isolated_pods", "Pods of this node that a NetworkPolicy isolates.", "direction")
	policyDrops  = Describe("policy_drops_total", "Packets that NetworkPolicy denied.", "direction")
	partWell     = Describe("part_well", "1 while the part's last pass went through.", "part")
	partFailures = Describe("part_failures_total", "Passes of the part that failed.", "part")
	partRepairs  = Describe("part_repairs_total", "Passes of the part that undid another program's change.", "part")
)

type node struct {
	state func() status.Node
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
	gauge(fastPathOn, oneIf(s.FastPath.State == status.FastPathOn))
	used, free := map[string]float64{}, map[string]float64{}
	extra := 0
	for _, r := range s.Ranges {
		family := "ipv4"
		if r.Range.Addr().Is6() {
			family = "ipv6"
		}
		used[family] += float64(r.Used)
		if !r.Closed {
			free[family] += float64(r.Free)
		}
		if r.Extra {
			extra++
		}
	}
	for family := range used {
		gauge(addresses, used[family], "used", family)
		gauge(addresses, free[family], "free", family)
	}
	gauge(extraRanges, float64(extra))
	for _, path := range status.Paths {
		gauge(peers, float64(s.Peers[path]), string(path))
	}
	for _, state := range status.PeerHealths {
		gauge(peerHealth, float64(s.PeerHealth[state]), string(state))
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
	n.drops.collect(out)
	for _, part := range s.Parts {
		gauge(partWell, oneIf(part.State == status.PartWell), part.Name)
		counter(partFailures, part.Failures, part.Name)
		counter(partRepairs, part.Repairs, part.Name)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
