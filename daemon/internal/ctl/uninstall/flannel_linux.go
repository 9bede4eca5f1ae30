package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/agent"
	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/flannel"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// ReturnToFlannel gives the running pods to flannel, and then removes the rest. It can be run again.
func (n Node) ReturnToFlannel(ctx context.Context, api *kube.Client, name string) (Outcome, error) {
	outcome := Outcome{Removed: []string{}}
	unlock, err := n.keepDaemonOut()
	if err != nil {
		return outcome, err
	}
	defer unlock()
	back, err := flannel.PlanReturn(ctx, n.folders(), api, name)
	if err != nil {
		return outcome, fmt.Errorf("%w; nothing was removed", err)
	}
	if !back.Needed() {
		return Outcome{Removed: []string{}, Returned: &Returned{}}, nil
	}
	r := &removal{Node: n, removed: []string{}}
	// Its programs would stay on the pods' links.
	if err := r.features([]feature.Feature{&fastpath.Feature{}}); err != nil {
		return outcome, err
	}
	if err := back.HandOver(ctx); err != nil {
		return outcome, fmt.Errorf("%w; the pods keep their network, and this can be run again", err)
	}
	outcome.Returned = &Returned{Pods: back.Pods, KeptPlugins: back.PodwayPods > 0}
	removeErr := r.features(slices.DeleteFunc(agent.Features(), func(f feature.Feature) bool {
		_, installs := f.(*install.Feature)
		return installs && outcome.Returned.KeptPlugins
	}))
	finishErr := back.Finish()
	err = errors.Join(removeErr, finishErr)
	if err == nil {
		err = r.state()
	}
	outcome.Removed = r.removed
	return outcome, err
}
