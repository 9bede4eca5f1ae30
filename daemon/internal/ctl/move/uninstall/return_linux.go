package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/agent"
	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/feature/takeover"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// ReturnTo gives the running pods to another network, and then removes the rest. It can be run again.
func (n Node) ReturnTo(ctx context.Context, network *foreign.Driver, api *kube.Client, name string) (Outcome, error) {
	outcome := Outcome{Removed: []string{}}
	unlock, err := n.keepDaemonOut()
	if err != nil {
		return outcome, err
	}
	defer unlock()
	back, err := takeover.PlanReturn(ctx, network, n.folders(), api, name)
	if err != nil {
		return outcome, fmt.Errorf("%w; nothing was removed", err)
	}
	if !back.Needed() {
		return Outcome{Removed: []string{}, Returned: &Returned{}}, nil
	}
	r := &removal{Node: n, removed: []string{}}
	// Its programs would stay on the pods' links.
	if err := r.run(fastpath.Remove); err != nil {
		return outcome, err
	}
	err = back.HandOver(ctx)
	if errors.Is(err, takeover.ErrAwaitsPolicy) {
		return Outcome{Removed: r.removed, Returned: &Returned{AwaitsPolicy: true}}, nil
	}
	if err != nil {
		return outcome, fmt.Errorf("%w; the pods keep their network, and this can be run again", err)
	}
	outcome.Returned = &Returned{Pods: back.Pods, KeptPlugins: back.PodwayPods > 0}
	removals := agent.Removals()
	if !outcome.Returned.KeptPlugins {
		removals = slices.Insert(removals, 0, install.Remove)
	}
	removeErr := r.run(removals...)
	finishErr := back.Finish()
	err = errors.Join(removeErr, finishErr)
	if err == nil {
		err = r.state()
	}
	outcome.Removed = r.removed
	return outcome, err
}
