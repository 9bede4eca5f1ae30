package announce

import (
	"context"
	"log/slog"
	"time"

	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
	"github.com/podway/podway/daemon/internal/wake"
)

const askKubeProxyEvery = 2 * time.Second

// kubeProxyPart follows kube-proxy's health, where kube-proxy serves the Services. A node on which kube-proxy has
// never answered counts as healthy, since another program may serve them.
type kubeProxyPart struct {
	ownProxy *wake.Value[services.ProxyState]
	// health is the best that the node can have with its kube-proxy.
	health   wake.Value[election.Health]
	answered bool
	last     kubeproxy.Health
}

func (p *kubeProxyPart) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	result := reconcile.Result{Again: askKubeProxyEvery}
	if own := p.ownProxy.Get(); own != nil { // a proxy that does not serve may yet hand back to kube-proxy
		result.Done = own.Serving
		return result, nil
	}
	answer := kubeproxy.Ask(ctx)
	confirmed := answer == p.last
	p.last = answer
	if !p.answered && answer != kubeproxy.Silent {
		p.answered = true
		slog.Info("kube-proxy answers; LoadBalancer addresses will leave this node if it stops or fails")
	}
	health := election.Healthy
	switch {
	case !p.answered || answer == kubeproxy.Healthy:
	case !confirmed:
		return result, nil
	case answer == kubeproxy.Failing:
		health = election.Broken
	default: // its last rules are still in the kernel
		health = election.Stale
	}
	if health != *p.health.Get() {
		slog.Info("kube-proxy's health has changed", "health", health)
		p.health.Set(&health)
	}
	return result, nil
}
