package services

import (
	"context"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// proxy is the part that writes the table.
type proxy struct {
	network *wake.Value[plan.Network]
	self    wake.Value[model.Node]
	feed    *servicewatch.Feed
	// These are told what was written.
	flows          sweeper
	checks, events *reconcile.Runner

	table *nft.Writer
	frame frame
	// planned and node are what frame and routes were made from.
	planned *plan.Network
	node    model.Node

	// mu guards routes against the readers in other goroutines. It is nil until all Services were seen.
	mu     sync.Mutex
	routes *model.Proxy
	// well says that the last write succeeded.
	well atomic.Bool
}

func newProxy(node *feature.Node, nodePortCIDRs []netip.Prefix) *proxy {
	return &proxy{
		network: &node.Network, table: nft.NewWriter(owned.ServicesTable), frame: frame{nodePortCIDRs: nodePortCIDRs},
	}
}

func (p *proxy) Sync(_ context.Context, full bool) (result reconcile.Result, err error) {
	if err := p.feed.Err(); err != nil {
		result.Problems = append(result.Problems, problem.New(Stale, "%v; the Services stay as they are meanwhile. "+
			"The chart's value serviceProxy.enabled gives the daemon the rights that it needs", err))
	}
	// A node with no pod range has no plan, and still needs Services: the range may have to come through one.
	self, network := p.self.Get(), p.network.Get()
	if self == nil || network == nil && len(self.Ranges) > 0 {
		result.Waiting = true
		return result, nil
	}
	changes, synced := p.feed.Drain()
	if !synced {
		result.Waiting = true
		return result, nil
	}
	node := *self
	node.Leaving = false // which changes no rule
	if network != nil {
		node.Ranges = network.Local.Serves
	}

	oldFrame := p.frame
	if network != p.planned {
		p.planned, p.frame.Surroundings = network, model.Survey(network)
	}
	moved := p.routes == nil || !reflect.DeepEqual(node, p.node)
	before, after := p.update(node, moved, changes)
	var grew bool
	p.frame, grew = p.frame.grown(after.Routes)
	reframed := grew || !reflect.DeepEqual(oldFrame.Surroundings, p.frame.Surroundings)
	result.Planned = moved || reframed || len(changes) > 0
	p.flows.noteChange(before, after)

	whole := full || moved
	if !whole && result.Planned {
		written, err := p.patch(oldFrame, reframed, before, after)
		result.Note(written, "nftables table inet "+owned.ServicesTable)
		whole = err != nil // the table is not what it seemed
	}
	if whole {
		err = p.writeAll(&result)
	}
	p.well.Store(err == nil)
	if err == nil {
		p.flows.release()
		p.checks.Wake()
		p.events.Wake()
	}
	return result, err
}

// update brings the routes up to date. If the node itself has changed, it makes them anew.
func (p *proxy) update(node model.Node, anew bool, changes map[model.Ref]*model.Service) (before, after model.Share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.node = node
	if p.routes == nil {
		slots, _ := readSlots() // without them, more is written, and the write reports what is wrong
		p.flows.noteEarlier(slots)
		p.routes = model.NewProxy(node, changes, slots)
		return before, p.routes.All()
	}
	before, after = p.routes.Update(changes)
	if anew {
		p.routes = p.routes.On(node)
		after = p.routes.All()
	}
	return before, after
}

// patch writes the frame first and alone: a packet that is under way sees a new chain as empty.
func (p *proxy) patch(oldFrame frame, reframed bool, before, after model.Share) (written bool, err error) {
	if reframed {
		written, err = p.table.Patch(oldFrame.table(model.Share{}), p.frame.table(model.Share{}))
		if err != nil {
			return false, err
		}
	}
	elements, err := p.table.Patch(p.frame.render(before), p.frame.render(after))
	return written || elements, err
}

func (p *proxy) writeAll(result *reconcile.Result) error {
	all := p.routes.All()
	written, err := p.table.Apply(p.frame.table(all))
	p.table.Forget()
	result.Note(written, "nftables table inet "+owned.ServicesTable)
	if written || !p.well.Load() {
		p.flows.noteAll(all, p.frame.ServiceRanges)
	}
	return err
}

// read calls visit with the routes, unless there are none yet.
func (p *proxy) read(visit func(*model.Proxy)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.routes != nil {
		visit(p.routes)
	}
}
