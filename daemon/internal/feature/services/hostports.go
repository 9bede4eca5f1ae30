package services

import (
	"context"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
)

// hostPortWatch watches the cluster's pods, but only while some externalIP is a node's address.
type hostPortWatch struct {
	client  *kube.Client
	changed func()

	// watch is nil while it does not run.
	watch *servicewatch.HostPorts
	stop  context.CancelFunc
	// seen is the revision that the routes were last told.
	seen uint64
}

// keep starts or stops the watch, and returns why it fails if it does. Only a full pass stops it, so that a Service
// which keeps changing does not make every node list all pods each time.
func (h *hostPortWatch) keep(ctx context.Context, needed, full bool) error {
	if !needed {
		if h.watch != nil && full {
			h.stop()
			h.watch = nil
		}
		return nil
	}
	if h.watch == nil {
		watchCtx, stop := context.WithCancel(ctx)
		h.watch, h.stop, h.seen = servicewatch.WatchHostPorts(watchCtx, h.client, h.changed), stop, 0
	}
	return h.watch.Err()
}

// tell gives the routes what is new, and returns the Services that this has an effect on.
func (h *hostPortWatch) tell(routes *model.Proxy) []*model.Service {
	if h.watch == nil || h.watch.Revision() == h.seen {
		return nil
	}
	var ports model.HostPorts
	ports, h.seen = h.watch.All()
	return routes.SetHostPorts(ports)
}
