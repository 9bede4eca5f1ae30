package flannel

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// restorePods changes the conflists while host-local is locked, so that no address is issued twice.
func (g *Return) restorePods() error {
	layout := g.record.Layout
	unlock, err := lockLeases(layout)
	for deadline := time.Now().Add(callPatience); errors.Is(err, errLocked) && time.Now().Before(deadline); {
		time.Sleep(quickPoll)
		unlock, err = lockLeases(layout)
	}
	if err != nil {
		return err
	}
	defer unlock()
	if err := g.records.update(func(r *record) { r.Returning = true }); err != nil {
		return err
	}
	if err := g.stopADD(); err != nil {
		return err
	}
	pods, err := g.runningPods()
	if err != nil {
		return err
	}
	if !g.record.Returned { // else flannel may have issued addresses since
		if err := g.handOverLeases(pods); err != nil {
			return fmt.Errorf("writing host-local's leases: %w", err)
		}
	}
	if err := writeHostPorts(layout, pods, g.self.Ranges); err != nil {
		return err
	}
	if err := g.bridgePods(pods); err != nil {
		return err
	}
	if err := g.records.update(func(r *record) { r.Returned = true }); err != nil {
		return err
	}
	return liftFence(layout)
}

// stopADD also refuses the ADD of a runtime that still has Podway's config.
func (g *Return) stopADD() error {
	own := filepath.Join(g.folders.CNIConf, owned.Conflist)
	if err := restoreConflists(g.records, own); err != nil {
		return fmt.Errorf("putting flannel's config back: %w", err)
	}
	if _, err := feature.RemoveFiles(own); err != nil {
		return err
	}
	state, managed, err := nodestate.Read(g.folders.Data)
	if err != nil || !managed {
		return nil // the plugin refuses a damaged file by itself
	}
	state.Refusal = "this node has returned to flannel"
	_, err = nodestate.Write(g.folders.Data, state)
	return err
}

// runningPods includes those that an earlier run has put on the bridge.
func (g *Return) runningPods() (running []attachment.Record, err error) {
	pods, err := attachment.Open(g.folders.Data).Settled(callPatience)
	if err != nil {
		return nil, err
	}
	aliased, err := attachment.Running() // they know a pod whose record is lost
	if err != nil {
		return nil, err
	}
	for _, pod := range slices.Concat(pods, aliased) {
		known := slices.ContainsFunc(running, func(r attachment.Record) bool { return r.Owner == pod.Owner })
		if known || pod.Network != owned.Network {
			continue
		}
		veth, err := g.vethOf(pod)
		if err != nil {
			return nil, err
		}
		if veth == nil {
			continue
		}
		running = append(running, pod)
		if pod.Origin == nil {
			g.PodwayPods++
		}
	}
	g.Pods = len(running)
	return running, nil
}

func (g *Return) handOverLeases(pods []attachment.Record) error {
	var old []flannel.Lease
	if g.record.Fenced { // else they are still flannel's own
		issued, err := readLeases(g.record.Layout)
		if err != nil {
			return err
		}
		old = slices.DeleteFunc(issued, func(l flannel.Lease) bool {
			return slices.ContainsFunc(g.record.Waiting, func(w flannel.Lease) bool { return w.Owner() == l.Owner() })
		})
	}
	return writeLeases(g.record.Layout, g.subnet(), pods, old)
}
