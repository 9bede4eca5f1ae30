package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/probe"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// pathState is what the path part has made of the kernel.
type pathState struct {
	// tunnel is the link's index, or 0.
	tunnel  int
	failing bool
}

// way is how one address of a local pod leaves the cluster.
type way struct {
	link string
	// address is the egress address. It is the unspecified one if the pod reaches nothing outside in this family.
	address netip.Addr
}

// wanted is all that the kernel's state follows from.
type wanted struct {
	*model.View
	holders holders
	// ways are by the pod's address. They are only those of annotated namespaces.
	ways map[netip.Addr]way
}

func (w wanted) holds(a netip.Addr) bool { return w.holders[a] == w.Self }

func (w wanted) holdsAny() bool { return len(w.holders.of(w.Self)) > 0 }

func (w wanted) equal(other wanted) bool {
	return w.View == other.View && maps.Equal(w.holders, other.holders) && maps.Equal(w.ways, other.ways)
}

// pathPart keeps the tunnel, the routes and the nftables tables. It is safe for concurrent use.
type pathPart struct {
	*Feature
	runner *reconcile.Runner

	mu          sync.Mutex
	links       device.Links
	store       *attachment.Store
	table, copy *nft.Writer
	routes      routeWriter
	flows       flowTable
	// applied was last written, with success if good is set. purged is what conntrack was last cleared for.
	applied, purged wanted
	good            bool
	// running are the attachments that the kernel had at the last full pass. The store may have lost one.
	running []attachment.Record
}

func newPathPart(f *Feature, links device.Links) *pathPart {
	return &pathPart{
		Feature: f, links: links, store: attachment.Open(f.Node.Folders.Data), routes: routeWriter{links: links},
		table: nft.NewWriter(owned.EgressTable), copy: nft.NewOwnedWriter(owned.EgressCopyTable),
	}
}

func (p *pathPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sync(full)
}

// sync needs mu.
func (p *pathPart) sync(full bool) (reconcile.Result, error) {
	result, err := p.apply(full)
	if result.Waiting {
		return result, err
	}
	// After a repair too, since a connection may have begun while the rules were missing.
	now, before := p.applied, p.purged
	changed := before.View == nil || !maps.Equal(now.ways, before.ways) || !maps.Equal(now.holders, before.holders)
	if now.View == nil || !changed && (!full || result.Writes == 0) {
		return result, err
	}
	// Even after an error, or the fast path would go on carrying a connection from before the annotation.
	err = errors.Join(err, p.flows.delete(now.outdates))
	if err == nil {
		p.purged = now
	}
	return result, err
}

// admit puts a new pod's way out in place, and ends the connections that the last pod with its address has left. The
// fast path would carry those with their old source. The pod's record exists.
func (p *pathPart) admit(link string, annotated bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	hasWay := func() bool {
		ways := slices.Collect(maps.Values(p.applied.ways))
		return slices.ContainsFunc(ways, func(w way) bool { return w.link == link })
	}
	if !annotated && !hasWay() {
		return nil
	}
	defer p.runner.Wake() // its pass reports a failure
	if _, err := p.sync(false); err != nil {
		return err
	}
	if annotated && !hasWay() {
		return errors.New("it does not know the holders of the egress addresses yet")
	}
	return nil
}

// apply needs mu.
func (p *pathPart) apply(full bool) (result reconcile.Result, err error) {
	view, holders := p.view.Get(), p.holders.Get()
	if view == nil || holders == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	full = full || !p.good || p.applied.Topology == nil && view.Topology != nil
	want := wanted{View: view, holders: *holders}
	want.ways, err = p.findWays(view, full)
	if err != nil {
		return result, err
	}
	result.Planned = !want.equal(p.applied)
	if !full && !result.Planned {
		return result, nil
	}
	tunnel := 0
	if view.Topology != nil {
		tunnel, err = p.write(&result, want, full)
	} else if !p.good || p.applied.Topology != nil {
		result.Wrote, err = removePath(p.Node.Folders)
		p.closeCopy()
	}
	p.applied, p.good = want, err == nil
	if state, last := (pathState{tunnel, err != nil}), p.path.Get(); last == nil || *last != state {
		p.path.Set(&state)
	}
	p.publishWay(feature.EgressWay{Tunnel: tunnel, Held: want.holders.of(p.Node.NodeName)})
	return result, err
}

func (p *pathPart) publishWay(way feature.EgressWay) {
	if last := p.Way.Get(); last == nil || last.Tunnel != way.Tunnel || !slices.Equal(last.Held, way.Held) {
		p.Way.Set(&way)
	}
}

func (p *pathPart) findWays(view *model.View, full bool) (map[netip.Addr]way, error) {
	if len(view.Namespaces) == 0 {
		return nil, nil
	}
	records, err := p.store.List()
	if err != nil {
		return nil, err
	}
	stored := func(r attachment.Record) bool {
		return slices.ContainsFunc(records, func(other attachment.Record) bool { return other.HostLink == r.HostLink })
	}
	// A link that has left the store is usually gone too.
	if full || slices.ContainsFunc(p.running, func(r attachment.Record) bool { return !stored(r) }) {
		if p.running, err = attachment.Running(); err != nil {
			return nil, fmt.Errorf("listing the pods' links: %w", err)
		}
	}
	ways := map[netip.Addr]way{}
	for _, r := range slices.Concat(p.running, records) {
		namespace, annotated := view.Namespaces[r.Pod.Namespace]
		if !annotated {
			continue
		}
		for _, podAddr := range r.Addrs {
			address := cluster.OfFamily(namespace.Addrs, podAddr.Is6())
			if !address.IsValid() {
				address = probe.Unspecified(podAddr.Is6())
			}
			ways[podAddr] = way{r.HostLink, address}
		}
	}
	return ways, nil
}

// write goes on after an error, since the table and the routes each stop a leak.
func (p *pathPart) write(result *reconcile.Result, want wanted, full bool) (tunnel int, err error) {
	written, tableErr := p.writeTable(want, full)
	result.Note(written, "nftables table "+owned.EgressTable)
	if tableErr != nil {
		tableErr = fmt.Errorf("writing the nftables table %s: %w", owned.EgressTable, tableErr)
	}
	copyErr := p.writeCopy(want)
	tunnel, written, tunnelErr := applyTunnel(p.links, want.Tunnel, want.Member(want.Self).MAC)
	result.Note(written, "link "+owned.EgressTunnel)
	written, routesErr := p.writeRoutes(want, tunnel, full || written)
	result.Note(written, "routes and rules for egress addresses")
	var settingsErr error
	if full || result.Planned {
		settingsErr = checkSourcesByMark(result, p.Node.Folders, want.OtherLinks)
	}
	return tunnel, errors.Join(tableErr, copyErr, tunnelErr, routesErr, settingsErr)
}

// writeTable, unless full, trusts the last write and leaves out the nodes that have not changed.
func (p *pathPart) writeTable(want wanted, full bool) (written bool, err error) {
	if !full {
		gone, fresh := model.Difference(p.applied.Nodes, want.Nodes)
		written, err = p.table.Patch(render(p.applied, gone), render(want, fresh))
		if err == nil {
			return written, nil
		}
	}
	written, err = p.table.Apply(render(want, want.Nodes))
	p.table.Forget()
	return written, err
}

// writeRoutes is like writeTable.
func (p *pathPart) writeRoutes(want wanted, tunnel int, full bool) (written bool, err error) {
	before := p.applied
	if full || before.holdsAny() != want.holdsAny() || !slices.Equal(before.Tunnel.Addrs, want.Tunnel.Addrs) {
		return p.routes.apply(want.routing(tunnel, want.Members))
	}
	gone, fresh := model.Difference(before.Nodes, want.Nodes)
	return p.routes.change(before.routing(tunnel, gone.Members), want.routing(tunnel, fresh.Members))
}

// writeCopy keeps the translations in a table that a flush passes by. A packet that was let through just before a
// flush would otherwise leave untranslated.
func (p *pathPart) writeCopy(want wanted) error {
	if p.copy == nil {
		return nil
	}
	_, err := p.copy.Apply(renderTranslations(want, owned.PriorityEgressTranslate+1))
	if errors.Is(err, nft.ErrNoOwner) {
		p.copy.Close()
		p.copy = nil
		return nil
	}
	if err != nil {
		return fmt.Errorf("writing the nftables table %s: %w", owned.EgressCopyTable, err)
	}
	return nil
}

func (p *pathPart) closeCopy() {
	if p.copy != nil {
		p.copy.Close()
		p.copy = nft.NewOwnedWriter(owned.EgressCopyTable)
	}
}

// removePath takes away what the path part makes.
func removePath(folders feature.Folders) (removed []string, err error) {
	links, err := device.Open(folders.Sysctls)
	if err != nil {
		return nil, err
	}
	defer links.Close()
	routes := routeWriter{links: links}
	written, routesErr := routes.apply(routing{})
	if written {
		removed = append(removed, "routes and rules for egress addresses")
	}
	link, linkErr := feature.RemoveLink(owned.EgressTunnel)
	table, tableErr := feature.RemoveTable(owned.EgressTable)
	settings, settingsErr := restoreSourceChecks(folders)
	return slices.Concat(removed, link, table, settings), errors.Join(routesErr, linkErr, tableErr, settingsErr)
}
