package flannel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const (
	// firstWait bounds how long the node waits for the pods that are starting, or do not answer.
	firstWait = 4 * time.Second
	// strayAfter is how long a link may stay on the bridge before that is a problem.
	strayAfter = 15 * time.Second
	quickPoll  = 100 * time.Millisecond
	slowPoll   = time.Second
	// legacyPoll is for legacy iptables, which announces no change.
	legacyPoll = 10 * time.Second
)

// podsPart adopts the pods on flannel's bridge, and then stands in for that bridge while they run.
type podsPart struct {
	node    *feature.Node
	links   device.Links
	records *recordFile
	store   *attachment.Store
	pins    *pinner
	// asked says that --take-over is set.
	asked bool

	filters *nft.Writer
	// occupied is since when the bridge has had a port that was not adopted; zero if it has none.
	occupied time.Time
	// standsIn names the veths for which the table was last written.
	standsIn         []string
	adopted, waiting atomic.Int64
}

// Sync holds the node back for a moment if some pod is not accounted for.
func (p *podsPart) Sync(ctx context.Context, full bool) (result reconcile.Result, err error) {
	if p.filters == nil {
		p.filters = nft.NewWriter(owned.FlannelTable)
		p.pins.clearAway()
	}
	if p.asked && len(p.records.get().Ranges) > 0 {
		err = p.takeOver(ctx, &result)
	}
	if errors.Is(err, errLocked) {
		return reconcile.Result{Waiting: true, Again: quickPoll}, nil
	}
	if err != nil {
		return result, err
	}
	// The node takes pods without these, so their failure is no error.
	careErr := p.care(&result, full)
	result.Report(Failed, careErr)
	result.Retry = careErr != nil
	return result, nil
}

func (p *podsPart) takeOver(ctx context.Context, result *reconcile.Result) error {
	if err := p.fence(); err != nil {
		return fmt.Errorf("reading host-local's leases: %w", err)
	}
	r := p.records.get()
	b, err := readBridge(p.links, r.Layout.Bridge)
	if err != nil {
		return err
	}
	var waiting []flannel.Lease
	var strays []string
	if b != nil {
		result.Planned = true
		waiting, strays, err = p.adopt(ctx, b, r, result)
		if err != nil {
			return err
		}
	}
	if len(strays) == 0 {
		waiting = nil // a pod has its veth before its lease, so these are stale
	}
	if err := reserve(p.node.Folders.Data, waiting); err != nil {
		return fmt.Errorf("reserving the addresses of pods that are starting: %w", err)
	}
	if err := p.records.update(func(r *record) { r.Waiting = waiting }); err != nil {
		return err
	}
	p.waiting.Store(int64(len(strays)))
	if len(strays) > 0 {
		p.awaitStrays(result, r.Layout.Bridge, strays, len(waiting) > 0)
		return nil
	}
	p.occupied = time.Time{}
	return p.removeBridge(b, result)
}

func (p *podsPart) fence() error {
	r := p.records.get()
	if r.Fenced {
		return nil
	}
	leases, err := fence(r.Layout)
	if err != nil {
		return err
	}
	leases = flannel.Candidates(leases, readCache(r.Layout), r.Ranges)
	return p.records.update(func(r *record) { r.Fenced, r.Waiting = true, leases })
}

func (p *podsPart) awaitStrays(result *reconcile.Result, bridge string, strays []string, leased bool) {
	if p.occupied.IsZero() {
		p.occupied = time.Now()
	}
	result.Again = slowPoll
	if leased && time.Since(p.occupied) < firstWait && !p.node.TakeOver.Adopted.IsOpen() {
		result.Waiting, result.Again = true, quickPoll
	}
	if time.Since(p.occupied) > strayAfter {
		result.Problems = append(result.Problems, problem.New(PodNotAdopted,
			"the links %v stay on %s, since no address that flannel issued answers behind them; if they are pods', "+
				"delete those pods, and else take the links off the bridge", strays, bridge))
	}
}

// removeBridge ends the takeover of the pods. A stale policy controller's rules go last, so that one of the
// two enforces at every moment.
func (p *podsPart) removeBridge(b *bridge, result *reconcile.Result) error {
	if b == nil {
		return nil
	}
	if p.node.TakeOver.Enforce != nil {
		removed, err := removeChains(policyControllerChains...)
		result.Note(removed, "the chains of k3s's policy controller")
		if err != nil {
			return err
		}
	}
	if err := p.links.LinkDel(b.Link); err != nil {
		return fmt.Errorf("deleting %s: %w", b.Attrs().Name, err)
	}
	result.Note(true, "link "+b.Attrs().Name)
	slog.Info("removed flannel's bridge", "link", b.Attrs().Name)
	return nil
}

// care keeps the two tables.
func (p *podsPart) care(result *reconcile.Result, full bool) error {
	if !p.records.exists() {
		return nil
	}
	pods, err := p.store.List()
	if err != nil {
		return err
	}
	if err := p.standIn(result, pods, full); err != nil {
		return err
	}
	r := p.records.get()
	if len(r.OldPorts) > 0 {
		result.Again = cmp.Or(result.Again, legacyPoll)
		if !hasLegacyChain(hostPortChains) {
			return p.records.update(func(r *record) { r.OldPorts = nil })
		}
	}
	if full {
		p.filters.Forget()
	}
	result.Planned = result.Planned || !full
	written, err := applyFilters(p.filters, r, pods)
	result.Note(written, "nftables table "+owned.FlannelTable)
	return err
}

func (p *podsPart) standIn(result *reconcile.Result, pods []attachment.Record, full bool) error {
	var adopted []attachment.Record
	var names []string
	for _, pod := range pods {
		if pod.Origin != nil {
			adopted, names = append(adopted, pod), append(names, pod.HostLink)
		}
	}
	slices.Sort(names)
	p.adopted.Store(int64(len(names)))
	if !full && slices.Equal(names, p.standsIn) {
		return nil
	}
	written, err := applyStandIn(&p.links, adopted)
	result.Note(written, "nftables table "+owned.AdoptedTable)
	if err == nil {
		p.standsIn = names
	}
	return err
}
