package flannel

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/report/status"
)

func (p *podsPart) status() status.Flannel {
	s := status.Flannel{AdoptedPods: int(p.adopted.Load()), PodsOnBridge: int(p.waiting.Load())}
	if nodes := p.node.Nodes.Get(); nodes != nil {
		for _, n := range *nodes {
			if n.RunsFlannel() && n.Name != p.node.NodeName {
				s.Peers++
			}
		}
	}
	return s
}

// report adds the feature's share of the status and the metrics.
func (p *podsPart) report() {
	p.node.Status.AddNode(func(s *status.Node) { s.Flannel = new(p.status()) })
	gauge := func(name, help string, value func(status.Flannel) int) {
		opts := prometheus.GaugeOpts{Name: "podway_flannel_" + name, Help: help}
		p.node.Metrics.MustRegister(prometheus.NewGaugeFunc(opts, func() float64 { return float64(value(p.status())) }))
	}
	gauge("peers", "Other nodes that run flannel.", func(s status.Flannel) int { return s.Peers })
	gauge("adopted_pods", "Running pods that flannel started.", func(s status.Flannel) int { return s.AdoptedPods })
	gauge("bridged_pods", "Links on flannel's bridge that are not adopted.",
		func(s status.Flannel) int { return s.PodsOnBridge })
}
