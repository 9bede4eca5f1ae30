package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/move/uninstall"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/internal/owned"
)

// errEnded ends a wait early.
var errEnded = errors.New("the container ended")

const (
	pollEvery = 300 * time.Millisecond
	// rulesPoll is longer, since each look at a node's rules starts a program there.
	rulesPoll = time.Second
)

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
	if !r.Plan.installed() {
		return fmt.Errorf("nothing has changed; first %s (see also --podway-namespace)", r.Plan.install())
	}
	return nil
}

// Move moves the planned nodes. If one fails, it is put back, and the rest stay as they are.
func (r Run) Move(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	if err := r.switchBackend(ctx); err != nil {
		return err
	}
	for _, set := range r.Plan.sets.foreign {
		if err := r.confine(ctx, set); err != nil {
			return err
		}
	}
	if err := r.await(ctx, r.Timeout, func() error { return r.checkConfined(ctx) }); err != nil {
		return fmt.Errorf("no node has moved: %w", err)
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
		return fmt.Errorf("node %s did not move, and runs %s again: %w", planned.Name, r.Network.Title, err)
	}
	return nil
}

func (r Run) move(ctx context.Context, name string) error {
	n, err := r.node(ctx, name)
	if err != nil {
		return err
	}
	if n.stage == returning || n.handedOver() { // the daemon cannot start from half a return
		if err := r.giveBack(ctx, name); err != nil {
			return err
		}
	}
	if n.stage != onPodway {
		if err := r.makeWay(ctx, n); err != nil {
			return err
		}
	}
	r.Progress(name, "running podwayd alone")
	if err := r.setStage(ctx, name, onPodway, false); err != nil {
		return err
	}
	if err := r.awaitReadyPod(ctx, name, *r.Plan.sets.podway); err != nil {
		return err
	}
	if err := r.awaitNoPod(ctx, name, r.Plan.sets.foreign...); err != nil {
		return err
	}
	if err := r.test(ctx, name, true); err != nil {
		return err
	}
	r.Progress(name, "moved")
	return r.setStage(ctx, name, onPodway, true)
}

// makeWay stops the other network's daemon, or where the two can overlap starts podwayd beside it. Either way the
// pods are never without a masquerade, or without a program that judges their connections.
func (r Run) makeWay(ctx context.Context, n node) error {
	if r.Network.Overlaps {
		r.Progress(n.Name, "starting podwayd beside "+r.Network.Daemon)
		if err := r.setStage(ctx, n.Name, onBoth, false); err != nil {
			return err
		}
		return r.awaitReadyPod(ctx, n.Name, *r.Plan.sets.podway)
	}
	r.Progress(n.Name, "stopping "+r.Network.Daemon)
	client, err := r.dial(ctx, r.Plan.sets, n)
	if err != nil {
		return err
	}
	defer client.Close()
	own := r.describe(n)
	if r.Network.ReadSettings != nil {
		own.Settings = r.Network.ReadSettings(ctx, r.API.GetJSON)
	}
	if _, err := session.StandBy.Call(ctx, client, own); err != nil {
		return err
	}
	if err := r.setStage(ctx, n.Name, moving, false); err != nil {
		return err
	}
	return r.awaitNoPod(ctx, n.Name, r.Plan.sets.foreign...)
}

// Rollback returns the planned nodes to the other network, and stops at the first that fails.
func (r Run) Rollback(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	for _, planned := range r.Plan.Nodes {
		if err := r.giveBack(ctx, planned.Name); err != nil {
			return fmt.Errorf("returning node %s: %w; this can be run again", planned.Name, err)
		}
	}
	if r.Network.OwnAllocator {
		r.awaitReleased(ctx)
	}
	return nil
}

// awaitReleased gives the controller time to free the addresses of the nodes that have returned. Once the chart is
// uninstalled, nothing would.
func (r Run) awaitReleased(ctx context.Context) {
	for _, planned := range r.Plan.Nodes {
		err := r.await(ctx, min(r.Timeout, settleTime), func() error { return r.checkReleased(ctx, planned.Name) })
		if err != nil {
			r.Progress(planned.Name, "has returned, but leave Podway's controller running: "+err.Error())
			return
		}
	}
}

// checkReleased fails while a node holds an address that is neither a pod's nor their gateway.
func (r Run) checkReleased(ctx context.Context, name string) error {
	n, err := r.node(ctx, name)
	if err != nil || n.Inherited == nil {
		return err
	}
	pods, err := r.API.PodsWithNetwork(ctx, name)
	if err != nil {
		return err
	}
	used := map[netip.Addr]bool{}
	for _, podRange := range n.Ranges {
		used[owned.NodeAddr(podRange)] = true
	}
	for _, pod := range pods {
		for _, ip := range pod.Status.PodIPs {
			addr, _ := netip.ParseAddr(ip.IP) // the API server has checked it
			used[addr] = true
		}
	}
	for _, held := range slices.Concat(n.Inherited.Granted, n.Inherited.Kept) {
		for addr := held.Addr(); held.Contains(addr); addr = addr.Next() {
			if !used[addr] {
				return fmt.Errorf("it has not given %s back to %s yet", addr, r.Network.Title)
			}
		}
	}
	return nil
}

func (r Run) giveBack(ctx context.Context, name string) error {
	n, err := r.node(ctx, name)
	if err != nil {
		return err
	}
	if !n.handedOver() {
		if err := r.handOver(ctx, name); err != nil {
			return err
		}
	}
	if err := r.setStage(ctx, name, onForeign, false); err != nil {
		return err
	}
	if err := r.awaitForeign(ctx, name); err != nil {
		return err
	}
	if err := r.test(ctx, name, false); err != nil {
		return err
	}
	r.Progress(name, "returned")
	return r.setStage(ctx, name, onForeign, true)
}

// awaitForeign waits until the other network's daemon does its work on a node.
func (r Run) awaitForeign(ctx context.Context, name string) error {
	sets := r.Plan.sets.foreign
	if len(sets) > 0 {
		r.Progress(name, "starting "+r.Network.Daemon)
	}
	if r.Network.Enforcing == "" {
		if len(sets) == 0 {
			return nil
		}
		return r.awaitReadyPod(ctx, name, sets...)
	}
	// A network that enforces policy gets the pods' links only once its rules are in force. Those are the sign, and
	// not that its pod is ready: with BGP, that takes a peer, and the first node to return has none.
	return r.await(ctx, r.Timeout, func() error {
		if err := r.checkRunning(ctx, name, sets...); err != nil {
			return err
		}
		if awaitsPolicy, err := r.returnNode(ctx, name); !awaitsPolicy {
			return err
		}
		time.Sleep(rulesPoll)
		return fmt.Errorf("%s has not written its rules for every family, so the pods stay under Podway's",
			r.Network.Daemon)
	})
}

// checkRunning fails if there are DaemonSets, and none has a running pod on a node.
func (r Run) checkRunning(ctx context.Context, node string, sets ...appsv1.DaemonSet) error {
	pods, err := r.podsOn(ctx, node, sets...)
	isRunning := func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning
	}
	if err != nil || len(sets) == 0 || slices.ContainsFunc(pods, isRunning) {
		return err
	}
	return fmt.Errorf("the DaemonSet %s has no running pod on node %s", sets[0].Name, node)
}

func (r Run) handOver(ctx context.Context, name string) error {
	r.Progress(name, "stopping podwayd")
	if err := r.setStage(ctx, name, returning, false); err != nil {
		return err
	}
	if err := r.awaitNoPod(ctx, name, *r.Plan.sets.podway); err != nil {
		return err
	}
	r.Progress(name, "giving the pods to "+r.Network.Title)
	if err := r.awaitReadyPod(ctx, name, *r.Plan.sets.helper); err != nil {
		return err
	}
	_, err := r.returnNode(ctx, name)
	return err
}

// returnNode runs "podwayctl uninstall --return-to" on a node.
func (r Run) returnNode(ctx context.Context, name string) (awaitsPolicy bool, err error) {
	helper, err := r.readyPod(ctx, name, *r.Plan.sets.helper)
	if err != nil {
		return false, err
	}
	run, err := r.API.Exec(helper, "uninstall", "--return-to="+r.Network.Name, "--output=json")
	if err != nil {
		return false, err
	}
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return false, err
	}
	defer nothing.Close()
	var printed bytes.Buffer
	if err := run(ctx, nothing, &printed); err != nil {
		return false, err
	}
	var outcome uninstall.Outcome
	if err := json.Unmarshal(printed.Bytes(), &outcome); err != nil {
		return false, fmt.Errorf("reading the answer of podwayctl on node %s: %w", name, err)
	}
	return outcome.Returned != nil && outcome.Returned.AwaitsPolicy, nil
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
