package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const (
	// firstWait bounds how long the node waits for the pods that are starting, or do not answer.
	firstWait = 4 * time.Second
	// strayAfter is how long a link may stay with the other network before that is a problem.
	strayAfter = 15 * time.Second
	quickPoll  = 100 * time.Millisecond
	slowPoll   = time.Second
	// legacyPoll is for legacy iptables, which announces no change.
	legacyPoll = 10 * time.Second
)

// podsPart adopts the other network's pods, and then stands in for that network while they run.
type podsPart struct {
	*Feature
	links device.Links
	store *attachment.Store
	pins  *pinner
	// asked says that --take-over is set.
	asked bool

	filters *nft.Writer
	// occupied is since when the network has had a port that was not adopted; zero if it has none.
	occupied time.Time
	// standsIn names the veths for which the table was last written.
	standsIn         []string
	adopted, waiting atomic.Int64
	// policyRetired says that this daemon has removed the rules of the network's policy program.
	policyRetired bool
	// configured says that the runtime has Podway's config, and no longer the other network's.
	configured atomic.Bool
}

// Sync holds the node back for a moment if some pod is not accounted for.
func (p *podsPart) Sync(ctx context.Context, full bool) (result reconcile.Result, err error) {
	if p.filters == nil {
		p.filters = nft.NewWriter(owned.TakeOverTable(p.network.Name))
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
	if careErr == nil {
		careErr = p.retirePolicy(ctx, &result, full)
	}
	careErr = errors.Join(careErr, p.tidyFiles())
	result.Report(Failed, careErr)
	result.Retry = careErr != nil
	return result, nil
}

func (p *podsPart) takeOver(ctx context.Context, result *reconcile.Result) error {
	b, err := p.readPorts(ctx)
	if err != nil {
		return err
	}
	var waiting []foreign.Lease
	var strays []string
	if b != nil {
		result.Planned = true
		waiting, strays, err = p.adopt(ctx, b, p.records.get(), result)
		if err != nil {
			return err
		}
	}
	if len(strays) == 0 {
		waiting = nil // a pod has its veth before its lease, so these are stale
	}
	if err := reserve(p.Node.Folders.Data, p.network.Name, waiting); err != nil {
		return fmt.Errorf("reserving the addresses of pods that are starting: %w", err)
	}
	if err := p.records.update(func(r *record) { r.Waiting = waiting }); err != nil {
		return err
	}
	p.waiting.Store(int64(len(strays)))
	if len(strays) > 0 {
		p.awaitStrays(result, strays, len(waiting) > 0)
		return nil
	}
	p.occupied = time.Time{}
	if bridge, isBridge := b.(*bridge); isBridge {
		return p.removeBridge(bridge, result)
	}
	return nil
}

// readPorts also notes the leases that may belong to them. It returns nil if the network has no pod here.
func (p *podsPart) readPorts(ctx context.Context) (ports, error) {
	if err := p.fence(); err != nil {
		return nil, fmt.Errorf("reading host-local's leases: %w", err)
	}
	r := p.records.get()
	if !r.Layout.Routed() {
		b, err := readBridge(p.links, r)
		if b == nil {
			return nil, err
		}
		return b, err
	}
	routed, err := readRouted(p.links, r)
	if err != nil || len(routed.ports) == 0 {
		return nil, err
	}
	if err := p.records.update(func(r *record) { r.PodMetric = cmp.Or(routed.metric, r.PodMetric) }); err != nil {
		return nil, err
	}
	addsAreOver := !p.occupied.IsZero() && time.Since(p.occupied) > addTime
	if !p.network.OwnAllocator && !addsAreOver {
		return routed, nil
	}
	known, err := p.readWitnesses(ctx, r.Layout)
	if err != nil {
		return nil, err
	}
	routed.addUnrouted(known, addsAreOver)
	if !p.network.OwnAllocator {
		return routed, nil
	}
	leases := routed.findLeases(known, r.Waiting)
	return routed, p.records.update(func(r *record) { r.Waiting = leases })
}

func (p *podsPart) fence() error {
	r := p.records.get()
	if r.Fenced || p.network.OwnAllocator {
		return nil
	}
	leases, err := fence(r.Layout)
	if err != nil {
		return err
	}
	leases = foreign.Candidates(leases, readCache(r.Layout), r.Ranges)
	return p.records.update(func(r *record) { r.Fenced, r.Waiting = true, leases })
}

func (p *podsPart) awaitStrays(result *reconcile.Result, strays []string, leased bool) {
	if p.occupied.IsZero() {
		p.occupied = time.Now()
	}
	result.Again = slowPoll
	if leased && time.Since(p.occupied) < firstWait && !p.TakeOver.Adopted.IsOpen() {
		result.Waiting, result.Again = true, quickPoll
	}
	if time.Since(p.occupied) > strayAfter {
		result.Problems = append(result.Problems, problem.New(PodNotAdopted,
			"the links %v stay with %s, since no address that it issued is known behind them; if they are pods', "+
				"delete those pods, and else delete the links", strays, p.network.Title))
	}
}

func (p *podsPart) removeBridge(b *bridge, result *reconcile.Result) error {
	if err := p.links.LinkDel(b.Link); err != nil {
		return fmt.Errorf("deleting %s: %w", b.Attrs().Name, err)
	}
	result.Note(true, "link "+b.Attrs().Name)
	slog.Info("removed the other network's bridge", "link", b.Attrs().Name)
	return nil
}

// tidyFiles has the runtime send DEL for the adopted pods to Podway, and removes the files that the other network's
// DEL would have.
func (p *podsPart) tidyFiles() error {
	if !p.configured.Load() {
		return nil
	}
	pods, err := p.store.List()
	if err != nil {
		return err
	}
	r := p.records.get()
	adopted := slices.DeleteFunc(pods, func(pod attachment.Record) bool { return pod.Origin == nil })
	if err := refileCached(r.Layout, adopted, r.Layout.Network, owned.Network); err != nil {
		return err
	}
	return removeDeadLeases(r, adopted)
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
	written, err := applyFilters(p.filters, r, pods, p.Nodes.Get())
	result.Note(written, "nftables table "+owned.TakeOverTable(p.network.Name))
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

// retirePolicy removes the rules of the network's policy program once Podway enforces for every pod, so that one of
// the two does at every moment. It also waits for the routes, since those rules may hold the masquerade.
func (p *podsPart) retirePolicy(ctx context.Context, result *reconcile.Result, full bool) error {
	r := p.records.get()
	if p.AwaitPolicy == nil {
		return p.removeUnreadQueue(result)
	}
	if !p.records.exists() || p.waiting.Load() > 0 || p.policyRetired && !full {
		return nil
	}
	if !p.Routed.IsOpen() {
		result.Again = quickPoll
		return nil
	}
	if r.Layout.Routed() && !r.PolicyRetired { // the next pass closes the network's links first
		return p.records.update(func(r *record) { r.PolicyRetired = true })
	}
	chains, err := chainsOf(p.network.Policy)
	if len(chains) > 0 && err == nil {
		err = p.AwaitPolicy(ctx)
	}
	if err != nil {
		return err
	}
	removed, err := removeLeftovers(p.network.Policy, "")
	result.Note(removed, "the policy rules of "+p.network.Title)
	result.Planned = result.Planned || removed
	p.policyRetired = err == nil
	return err
}

// removeUnreadQueue is for a node on which Podway does not enforce. Once the network's policy program has stopped,
// its table enforces nothing, and drops every new connection of the pods that it selected.
func (p *podsPart) removeUnreadQueue(result *reconcile.Result) error {
	if p.network.PolicyQueue == 0 || !p.asked {
		return nil
	}
	queues, _ := os.ReadFile("/proc/thread-self/net/netfilter/nfnetlink_queue") // missing until a program binds one
	for line := range strings.Lines(string(queues)) {
		if strings.HasPrefix(strings.TrimSpace(line), fmt.Sprint(p.network.PolicyQueue, " ")) {
			result.Again = slowPoll // nothing announces that a reader has gone
			return nil
		}
	}
	removed, err := changeTables(allFamilies, p.network.Policy.Tables, (*iptables.Table).Delete)
	result.Note(removed, "the policy rules of "+p.network.Title)
	result.Planned = result.Planned || removed
	return err
}
