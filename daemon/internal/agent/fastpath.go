package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// FastPathFailed is the problem of a fast path that the kernel supports, yet could not be set up.
const FastPathFailed problem.Kind = "FastPathFailed"

type fastPath struct {
	path   *fastpath.Path
	status fastpath.Status
	// stale says that another program may have changed its table.
	stale atomic.Bool
}

func (a *agent) startFastPath(ctx context.Context) error {
	a.fastPath.path, a.fastPath.status.State = fastpath.New(a.cfg.SysctlDir), fastpath.Off
	if !a.cfg.FastPath || a.cfg.Encrypt {
		// Programs of an earlier daemon could carry flows past the guards of encryption.
		a.report("fast path", FastPathFailed, a.fastPath.path.Remove())
	}
	if !a.cfg.FastPath {
		return nil
	}
	return a.fastPath.path.Watch(ctx, func() { a.queue.add(podsChanged, gather) })
}

func (a *agent) syncFastPath(reread bool) {
	f := &a.fastPath
	if !a.cfg.FastPath {
		return
	}
	if f.stale.Swap(false) || reread {
		f.path.Forget()
	}
	want := fastpath.Desired{TunnelPort: a.cfg.VXLANPort}
	if !a.cfg.Encrypt {
		want.Uplink = a.in.Host.Underlay.Name
	}
	if a.links.Tunnel != 0 {
		want.Tunnel = owned.Tunnel
	}
	records, listErr := a.store.List()
	for _, r := range records {
		if r.Adding {
			a.queue.add(podsChanged, gatherPods)
		} else if r.Bandwidth.IsZero() {
			want.Pods = append(want.Pods, fastpath.Pod{Veth: r.HostLink, Addrs: r.Addrs})
		}
	}
	status, err := f.path.Apply(want)
	if a.report("fast path", FastPathFailed, errors.Join(err, listErr)); status.State != f.status.State ||
		status.Reason != f.status.Reason {
		slog.Info("fast path", "state", status.State, "reason", status.Reason)
	}
	f.status = status
}
