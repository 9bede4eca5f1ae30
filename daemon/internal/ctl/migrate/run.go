package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

// errEnded ends a wait early.
var errEnded = errors.New("the container ended")

const pollEvery = 300 * time.Millisecond

// Run carries out a plan.
type Run struct {
	Cluster
	Plan *Plan
	// Timeout bounds each wait.
	Timeout time.Duration
	// Progress is told of each step before it is taken.
	Progress func(node, step string)
}

func (r Run) check() error {
	if !r.Plan.sets.installed() {
		return fmt.Errorf("nothing has changed; first %s (see also --podway-namespace)", install)
	}
	return nil
}

// Move moves the planned nodes. If one fails, it is put back, and the rest stay as they are.
func (r Run) Move(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	for _, set := range r.Plan.sets.flannel {
		if err := r.confine(ctx, set); err != nil {
			return err
		}
	}
	for _, planned := range r.Plan.Nodes {
		err := r.move(ctx, planned.Name)
		if err == nil {
			continue
		}
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted at node %s, whose pods keep running; run this again, or with --rollback",
				planned.Name)
		}
		r.Progress(planned.Name, "failed, so it is put back: "+err.Error())
		if backErr := r.giveBack(ctx, planned.Name); backErr != nil {
			return fmt.Errorf("node %s did not move: %w\nputting it back failed too: %w", planned.Name, err, backErr)
		}
		return fmt.Errorf("node %s did not move, and runs flannel again: %w", planned.Name, err)
	}
	return nil
}

func (r Run) move(ctx context.Context, name string) error {
	n, err := r.node(ctx, name)
	if err != nil {
		return err
	}
	if n.stage == returning { // the daemon cannot start from half a return
		if err := r.handOver(ctx, name); err != nil {
			return err
		}
	}
	if n.stage != onPodway {
		r.Progress(name, "stopping flanneld")
		if err := r.setStage(ctx, name, moving, false); err != nil {
			return err
		}
	}
	if err := r.awaitNoPod(ctx, name, r.Plan.sets.flannel...); err != nil {
		return err
	}
	r.Progress(name, "starting podwayd")
	if err := r.setStage(ctx, name, onPodway, false); err != nil {
		return err
	}
	if err := r.awaitReadyPod(ctx, name, *r.Plan.sets.podway); err != nil {
		return err
	}
	// A restart of flanneld may have been under way.
	if err := r.awaitNoPod(ctx, name, r.Plan.sets.flannel...); err != nil {
		return err
	}
	if err := r.test(ctx, name, true); err != nil {
		return err
	}
	r.Progress(name, "moved")
	return r.setStage(ctx, name, onPodway, true)
}

// Rollback returns the planned nodes to flannel, and stops at the first that fails.
func (r Run) Rollback(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	for _, planned := range r.Plan.Nodes {
		if err := r.giveBack(ctx, planned.Name); err != nil {
			return fmt.Errorf("returning node %s: %w; this can be run again", planned.Name, err)
		}
	}
	return nil
}

func (r Run) giveBack(ctx context.Context, name string) error {
	if err := r.handOver(ctx, name); err != nil {
		return err
	}
	if err := r.setStage(ctx, name, onFlannel, false); err != nil {
		return err
	}
	if sets := r.Plan.sets.flannel; len(sets) > 0 {
		r.Progress(name, "starting flanneld")
		if err := r.awaitReadyPod(ctx, name, sets...); err != nil {
			return err
		}
	}
	if err := r.test(ctx, name, false); err != nil {
		return err
	}
	r.Progress(name, "returned")
	return r.setStage(ctx, name, onFlannel, true)
}

func (r Run) handOver(ctx context.Context, name string) error {
	r.Progress(name, "stopping podwayd")
	if err := r.setStage(ctx, name, returning, false); err != nil {
		return err
	}
	if err := r.awaitNoPod(ctx, name, *r.Plan.sets.podway); err != nil {
		return err
	}
	r.Progress(name, "giving the pods to flannel")
	if err := r.awaitReadyPod(ctx, name, *r.Plan.sets.helper); err != nil {
		return err
	}
	helper, err := r.readyPod(ctx, name, *r.Plan.sets.helper)
	if err != nil {
		return err
	}
	run, err := r.API.Exec(helper, "uninstall", "--return-to=flannel")
	if err != nil {
		return err
	}
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer nothing.Close()
	return run(ctx, nothing, io.Discard)
}

// await returns the last error of a check that did not pass in time.
func (r Run) await(ctx context.Context, timeout time.Duration, check func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollEvery) {
		err := check()
		if err == nil || ctx.Err() != nil || errors.Is(err, errEnded) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s, %w", timeout, err)
		}
	}
}

func (r Run) awaitNoPod(ctx context.Context, node string, sets ...appsv1.DaemonSet) error {
	return r.await(ctx, r.Timeout, func() error {
		pods, err := r.podsOn(ctx, node, sets...)
		if len(pods) > 0 {
			return fmt.Errorf("pod %s/%s is still there; does a tool keep undoing the change to its DaemonSet?",
				pods[0].Namespace, pods[0].Name)
		}
		return err
	})
}

func (r Run) awaitReadyPod(ctx context.Context, node string, sets ...appsv1.DaemonSet) error {
	return r.await(ctx, r.Timeout, func() error {
		_, err := r.readyPod(ctx, node, sets...)
		return err
	})
}
