package takeover

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

func (g *Return) restorePods() error {
	return g.restoreLeases(func(pods []attachment.Record) error {
		if err := restoreConflists(g.records, filepath.Join(g.folders.CNIConf, owned.Conflist)); err != nil {
			return fmt.Errorf("putting %s's config back: %w", g.network.Title, err)
		}
		if _, err := feature.RemoveFiles(filepath.Join(g.folders.CNIConf, owned.Conflist)); err != nil {
			return err
		}
		if err := writeHostPorts(g.record.Layout, pods, g.self.Ranges); err != nil {
			return err
		}
		if !g.record.Layout.Routed() {
			return g.bridgePods(pods)
		}
		if err := g.openLinks(pods); err != nil {
			return err
		}
		if err := g.routePods(pods); err != nil {
			return err
		}
		_, err := applyStandIn(nil, nil)
		return err
	})
}

// openLinks undoes closedLinks.
func (g *Return) openLinks(pods []attachment.Record) error {
	writer, r := nft.NewWriter(owned.TakeOverTable(g.network.Name)), g.record
	defer writer.Close()
	r.PolicyRetired = false
	_, err := applyFilters(writer, r, pods, nil)
	return err
}

// restoreLeases stops Podway from issuing addresses, tells host-local of all that run, and then calls next.
// host-local is locked throughout, so that no address is issued twice.
func (g *Return) restoreLeases(next func([]attachment.Record) error) error {
	layout := g.record.Layout
	if !g.network.OwnAllocator {
		unlock, err := lockLeases(layout)
		for deadline := time.Now().Add(callPatience); errors.Is(err, errLocked) && time.Now().Before(deadline); {
			time.Sleep(quickPoll)
			unlock, err = lockLeases(layout)
		}
		if err != nil {
			return err
		}
		defer unlock()
	}
	if err := g.records.update(func(r *record) { r.Returning = true }); err != nil {
		return err
	}
	if err := g.refuseADD(); err != nil {
		return err
	}
	pods, err := g.runningPods()
	if err != nil {
		return err
	}
	if !g.records.get().Returned && !g.network.OwnAllocator { // else the network may have issued addresses since
		if err := g.handOverLeases(pods); err != nil {
			return fmt.Errorf("writing host-local's leases: %w", err)
		}
	}
	// This comes before the network's config is back: CRI-O, as it starts, deletes the pods of all but the first.
	if err := refileCached(layout, pods, owned.Network, layout.Network); err != nil {
		return err
	}
	if err := next(pods); err != nil {
		return err
	}
	if err := g.records.update(func(r *record) { r.Returned = true }); err != nil {
		return err
	}
	return liftFence(layout)
}

// refuseADD is for a runtime that still has Podway's config.
func (g *Return) refuseADD() error {
	state, managed, err := nodestate.Read(g.folders.Data)
	if err != nil || !managed {
		return nil // the plugin refuses a damaged file by itself
	}
	state.Refusal = "this node has returned to " + g.network.Title
	_, err = nodestate.Write(g.folders.Data, state)
	return err
}

// runningPods includes those that an earlier run has put on the bridge.
func (g *Return) runningPods() (running []attachment.Record, err error) {
	pods, err := attachment.Open(g.folders.Data).Settled(callPatience)
	if err != nil {
		return nil, err
	}
	g.PodwayPods = 0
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
		if startedByPodway(pod) {
			g.PodwayPods++
		}
	}
	g.Pods = len(running)
	return running, nil
}

// startedByPodway is also true of such a pod that was given back and adopted since. Its veth came with Podway's MAC.
func startedByPodway(pod attachment.Record) bool {
	return pod.Origin == nil || pod.Origin.MAC == pod.HostMAC().String()
}

func (g *Return) handOverLeases(pods []attachment.Record) error {
	var old []foreign.Lease
	if g.record.Fenced { // else they are still the network's own
		issued, err := readLeases(g.record.Layout)
		if err != nil {
			return err
		}
		old = slices.DeleteFunc(issued, func(l foreign.Lease) bool {
			return slices.ContainsFunc(g.record.Waiting, func(w foreign.Lease) bool { return w.Owner() == l.Owner() })
		})
	}
	var delegate []byte
	if g.network.Delegate != nil {
		delegate = g.network.Delegate(g.subnet(), g.record.Layout)
	}
	return writeLeases(g.record.Layout, delegate, pods, old)
}
