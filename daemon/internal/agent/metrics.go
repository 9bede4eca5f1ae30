package agent

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/podway/podway/daemon/internal/report/metrics"
)

// serveMetrics adds /metrics to the health address, and serves it alone on the metrics address.
func (a *agent) serveMetrics(ctx context.Context, health *http.ServeMux) error {
	const pattern = "GET /metrics"
	handler := metrics.Handler(a.cfg.DataDir, a.metricsState)
	health.Handle(pattern, handler)
	if a.cfg.MetricsAddress == "" || a.cfg.MetricsAddress == a.cfg.HealthAddress {
		return nil
	}
	alone := http.NewServeMux()
	alone.Handle(pattern, handler)
	if err := listen(ctx, "tcp", a.cfg.MetricsAddress, alone); err != nil {
		return fmt.Errorf("--metrics-address: %w", err)
	}
	return nil
}

func (a *agent) metricsState() metrics.State {
	s := metrics.State{Node: a.status()}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.wireguard != nil {
		s.Handshakes = slices.Collect(maps.Values(a.wireguard.Handshakes()))
	}
	return s
}
