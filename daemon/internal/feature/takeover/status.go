package takeover

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/report/status"
)

func (p *podsPart) status() status.TakeOver {
	s := status.TakeOver{
		Network: p.network.Name, AdoptedPods: int(p.adopted.Load()), PodsOnBridge: int(p.waiting.Load()),
	}
	if nodes := p.Nodes.Get(); nodes != nil {
		for _, n := range *nodes {
			if n.RunsForeign() && n.Name != p.Node.NodeName {
				s.Peers++
			}
		}
	}
	return s
}

// report adds the feature's share of the status and the metrics.
func (p *podsPart) report() {
	p.Node.Status.AddNode(func(s *status.Node) { s.TakeOver = new(p.status()) })
	gauge := func(name, help string, value func(status.TakeOver) int) {
		opts := prometheus.GaugeOpts{Name: "podway_" + p.network.Name + "_" + name, Help: help}
		p.Node.Metrics.MustRegister(prometheus.NewGaugeFunc(opts, func() float64 { return float64(value(p.status())) }))
	}
	gauge("peers", "Other nodes that run "+p.network.Title+".", func(s status.TakeOver) int { return s.Peers })
	gauge("adopted_pods", "Running pods that "+p.network.Title+" started.",
		func(s status.TakeOver) int { return s.AdoptedPods })
	gauge("bridged_pods", "Links of "+p.network.Title+"'s pods that are not adopted.",
		func(s status.TakeOver) int { return s.PodsOnBridge })
}
