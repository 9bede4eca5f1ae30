package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
)

const (
	resyncEvery  = time.Minute
	firstRetry   = 100 * time.Millisecond
	longestRetry = 15 * time.Second
)

// The problems that the loop itself finds.
const (
	SyncFailed        problem.Kind = "SyncFailed"
	NodeNotFound      problem.Kind = "NodeNotFound"
	NoPodRange        problem.Kind = "NoPodRange"
	NoUnderlay        problem.Kind = "NoUnderlay"
	TunnelUnavailable problem.Kind = "TunnelUnavailable"
	ProbesUnavailable problem.Kind = "ProbesUnavailable"
	RouteRefused      problem.Kind = "RouteRefused"
	InstallFailed     problem.Kind = "InstallFailed"
	PodRepairFailed   problem.Kind = "PodRepairFailed"
	Fighting          problem.Kind = "ChangesKeepComingBack"
)

// errWaiting ends a pass that lacks something. A problem says what.
var errWaiting = errors.New("waiting")

// pass collects what one turn of the loop did.
type pass struct {
	// planned says that the plan changed, so that writes are no sign of damage.
	planned bool
	// wrote names what was written.
	wrote []string
}

func (a *agent) note(p *pass, changed bool, what string) {
	if changed {
		p.wrote = append(p.wrote, what)
		a.counters.Writes++
	}
}

func (a *agent) loop(ctx context.Context) {
	a.queue.add(resync, 0)
	for tasks := a.queue.take(ctx); tasks != 0; tasks = a.queue.take(ctx) {
		a.mu.Lock()
		a.passBegan.Store(time.Now().Unix())
		a.run(tasks)
		a.passBegan.Store(0)
		a.mu.Unlock()
		if tasks.has(tidy) && a.ready.Load() {
			go a.giveMemoryBack()
		}
	}
}

func (a *agent) run(tasks task) {
	p := &pass{}
	if tasks.has(podsDamaged | resync) {
		a.repairPods(tasks)
	}
	whole, err := a.sync(p, tasks)
	if whole || tasks.has(resync) {
		a.scheduleResync(err)
	}
	if !a.synced.IsZero() && (whole || tasks.has(filesChanged) || !a.ready.Load()) {
		a.install(p)
	}
	if a.ready.Load() && (whole || tasks.has(podsChanged|podsDamaged)) {
		a.syncFastPath(tasks.has(resync))
	}
	if len(p.wrote) > 0 && !p.planned {
		a.repaired(p.wrote, tasks)
	}
	if a.problems.Set("fight", a.fight.problems()...); a.problems.Has("fight") {
		a.queue.add(clusterChanged, fightGap) // to see whether it has ended
	}
}

// sync does the least that the tasks call for, and reports whether that was everything.
func (a *agent) sync(p *pass, tasks task) (whole bool, err error) {
	view, changes := a.feed.Drain(a.in.View)
	if view == nil {
		return false, nil // nothing is pruned on a partial view
	}
	a.in.View = view
	dirty := append(changes.Nodes, a.verdicts.take(view)...)
	p.planned = changes.Broad || len(dirty) > 0 || a.retry != 0 || a.synced.IsZero()
	whole = tasks.has(damaged|resync) || changes.Broad || a.synced.IsZero() && tasks.has(clusterChanged|hostChanged)
	if a.synced.IsZero() && !whole {
		return false, nil
	}
	// The view's index cannot relate peers to a node that it has lost.
	selfChanged := slices.Contains(dirty, a.cfg.NodeName) || len(dirty) > 0 && view.Node(a.cfg.NodeName) != a.in.Self
	whole = whole || selfChanged || tasks.has(hostChanged) && a.hostDiffers(p)
	if !whole && len(dirty) == 0 {
		return false, nil
	}
	a.counters.Syncs++
	if whole = whole || !a.syncPeers(p, dirty); whole {
		err = a.syncAll(p)
	}
	a.tellPolicy(whole, dirty)
	a.tellHostFirewall(whole)
	return whole, err
}

func (a *agent) scheduleResync(err error) {
	if err == nil || errors.Is(err, errWaiting) {
		a.problems.Set("sync")
	} else {
		a.problems.Set("sync", problem.New(SyncFailed, "%v; trying again", err))
		a.counters.FailedSyncs++
	}
	if err == nil {
		a.retry = 0
		a.queue.add(resync, resyncEvery)
		return
	}
	a.retry = min(max(2*a.retry, firstRetry), longestRetry)
	a.queue.add(resync, a.retry)
}

func (a *agent) repairPods(tasks task) {
	repaired, err := a.store.Repair()
	a.report("pods", PodRepairFailed, err)
	a.counters.Writes += uint64(len(repaired))
	if len(repaired) > 0 && a.synced.IsZero() {
		slog.Info("brought the attachments up to date", "changes", repaired)
	} else if len(repaired) > 0 {
		a.repaired(repaired, tasks)
	}
}

func (a *agent) repaired(what []string, tasks task) {
	a.counters.Repairs++
	a.fight.record(what)
	if tasks == resync {
		slog.Info("repaired by the backstop resync", "what", what)
	} else {
		slog.Info("repaired", "what", what)
	}
}

// report makes an error a problem, or clears the source's problem.
func (a *agent) report(source problem.Source, kind problem.Kind, err error) {
	if err == nil {
		a.problems.Set(source)
	} else {
		a.problems.Set(source, problem.New(kind, "%v", err))
	}
}
