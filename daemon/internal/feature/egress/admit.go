package egress

import (
	"context"
	"fmt"
	"time"

	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/namespacewatch"
	"github.com/podway/podway/internal/gate"
)

// ADD is tried again after a pause, which doubles from firstPause, and is refused after admitWithin.
const (
	firstPause  = 10 * time.Millisecond
	admitWithin = gate.Timeout / 2
)

// admission keeps a new pod without routes until its way out is in place.
type admission struct {
	view *viewPart
	path *pathPart
}

func (a admission) admit(ctx context.Context, r gate.Request) error {
	if r.PodNamespace == "" {
		return nil
	}
	deadline := time.Now().Add(admitWithin)
	for pause := firstPause; ; pause *= 2 {
		err := a.try(ctx, r)
		if err == nil || time.Now().Add(pause).After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// try asks the API server, since a namespace may have got its annotation just before the pod. If the server does
// not answer, what this node last heard of the namespace counts.
func (a admission) try(ctx context.Context, r gate.Request) error {
	live, lookUpErr := namespacewatch.LookUp(ctx, a.view.Node.API, r.PodNamespace)
	mirrored := a.view.namespaces.Get(kube.Key{Name: r.PodNamespace}) != nil
	view, err := a.view.current()
	if err != nil {
		return err
	}
	known := view.Namespaces[r.PodNamespace].Annotation
	switch {
	case lookUpErr == nil && live != known:
		return fmt.Errorf("its watch has not shown the latest annotation of namespace %s yet", r.PodNamespace)
	case lookUpErr != nil && !known.Set && !mirrored && len(a.view.Ranges) > 0:
		return fmt.Errorf("it cannot tell whether namespace %s has an egress address: %w", r.PodNamespace,
			kube.RootCause(lookUpErr))
	}
	return a.path.admit(r.HostLink, known.Set)
}
