package services

import (
	"context"
	"log/slog"
	"time"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
	"github.com/podway/podway/internal/kernel/nft"
)

// handBack is the part of a proxy that is off, on a node that has relied on it. It removes the table once
// kube-proxy serves in its place. Until then the node is not ready, which stops a rollout.
type handBack struct {
	*Feature
	// families are those in which the table has Services.
	families []nft.Family
}

// readTable also tells the other features that the proxy does not follow the Services.
func (h *handBack) readTable() {
	h.families = servedFamilies()
	kept := len(h.families) > 0
	if last := h.Proxy.Get(); last == nil || last.Kept != kept {
		h.Proxy.Set(&model.ProxyState{Kept: kept})
	}
}

func (h *handBack) Sync(ctx context.Context, full bool) (result reconcile.Result, err error) {
	const lookAgain = 500 * time.Millisecond // kube-proxy sends no event when it starts
	result.Planned, result.Waiting, result.Again = true, true, lookAgain
	if full {
		h.readTable()
	}
	if !kubeproxy.Runs(ctx, nil) {
		effect := "no Service works on this node"
		if len(h.families) > 0 {
			effect = "its last rules stay and no longer follow the Services"
		}
		result.Problems = []problem.Problem{problem.New(TurnedOff, "the Service proxy was turned off and no "+
			"kube-proxy runs in its place, so %s. If an upgrade or a rollback lost the chart's value "+
			"serviceProxy.enabled, set it to true again. To turn the proxy off, start kube-proxy; or, if another "+
			"program serves the Services, set serviceProxy.removeRules (--remove-service-rules)", effect)}
		return result, nil
	}
	if !kubeProxyServes(h.families) {
		result.Problems = []problem.Problem{
			problem.New(Stale, "keeping the Service proxy's last rules until kube-proxy has written its own"),
		}
		return result, nil
	}
	removed, err := Remove(h.Node.Folders)
	if err != nil {
		return result, err
	}
	slog.Info("left the Services to kube-proxy", "removed", removed)
	h.Proxy.Set(nil)
	return reconcile.Result{Wrote: removed, Writes: len(removed), Planned: true, Done: true}, nil
}
