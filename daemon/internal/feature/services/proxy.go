package services

import (
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"sync"

	"github.com/podway/podway/daemon/internal/model/plan"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const tableName = "nftables table inet " + owned.ServicesTable

// proxy is the part that writes the table.
type proxy struct {
	network   *wake.Value[plan.Network]
	self      wake.Value[model.Node]
	feed      *servicewatch.Feed
	hostPorts hostPortWatch
	// holders are those that the last daemon recorded.
	holders model.Holders
	// apiServers are the addresses that the daemon has dialled for the API server.
	apiServers *wake.Value[[]netip.AddrPort]
	// state tells the health checks and other features what is served.
	state *wake.Value[model.ProxyState]
	// These are told what was written.
	flows     flowSweeper
	clients   clientSweeper
	followers []*reconcile.Runner

	table    *nft.Writer
	shared   sharedRules
	watchdog watchdog
	// planned and node are what shared and routes were made from.
	planned *plan.Network
	node    model.Node

	// mu guards routes and node against the readers in other goroutines. routes is nil until all Services were seen.
	mu     sync.Mutex
	routes *model.Proxy
}

func newProxy(f *Feature) *proxy {
	p := &proxy{
		network: f.Network, apiServers: &f.Node.API.Dialled, state: f.Proxy,
		table: nft.NewWriter(owned.ServicesTable), shared: sharedRules{nodePortCIDRs: f.nodePortCIDRs},
	}
	p.shared.BalancerRanges = f.BalancerRanges
	p.clients.proxy, p.clients.table = p, nft.NewWriter(owned.ServicesTable)
	p.publishKept()
	return p
}

func (p *proxy) Sync(ctx context.Context, full bool) (result reconcile.Result, err error) {
	watchErr := p.feed.Err()
	if watchErr != nil {
		result.Problems = append(result.Problems, problem.New(Stale, "%v; the Services stay as they are meanwhile. "+
			"The chart's value serviceProxy.enabled gives the daemon the rights that it needs", watchErr))
	}
	// A node with no pod range has no plan, and still needs Services: the range may have to come through one.
	self, network := p.self.Get(), p.network.Get()
	var changes map[model.Ref]*model.Service
	synced := false
	if self != nil && (network != nil || len(self.Ranges) == 0) {
		changes, synced = p.feed.Drain()
	}
	if !synced {
		result.Waiting, result.Planned = true, true
		if full && p.routes == nil {
			p.publishKept()
		}
		if watchErr != nil && p.routes == nil {
			err = p.freeAPIServer(&result)
		}
		return result, err
	}
	node := *self
	node.Leaving = false // which changes no rule
	if network != nil {
		node.Ranges = network.Local.Serves
	}
	oldShared := p.shared
	p.survey(node, network)
	p.watchdog.run(func() { err = p.write(&result, oldShared, node, changes, full) }, p.publishHung)
	p.publish(model.ProxyState{Serving: err == nil, LeftOut: p.routes.LeftOut()})
	if watchErr := p.hostPorts.keep(ctx, p.routes.NeedsHostPorts(), full); watchErr != nil {
		result.Problems = append(result.Problems,
			problem.New(Stale, "%v; an externalIP can capture a hostPort meanwhile", watchErr))
	}
	result.Problems = append(result.Problems, leftOutProblems(p.state.Get().LeftOut)...)
	if err == nil {
		p.flows.start(p.shared)
		p.clients.start()
		for _, follower := range p.followers {
			follower.Wake()
		}
	}
	return result, err
}

// survey brings the shared rules up to date with all but the Services.
func (p *proxy) survey(node model.Node, network *plan.Network) {
	if network != p.planned {
		around := model.Survey(network)
		around.BalancerRanges = p.shared.BalancerRanges
		p.planned, p.shared.Surroundings, p.shared.wireGuardAddrs = network, around, nil
		if network != nil && network.UsesWireGuard() {
			p.shared.wireGuardAddrs = network.Local.NodeAddrs()
		}
	}
	if dialled := p.apiServers.Get(); dialled != nil {
		p.shared.APIServers = *dialled
	}
	p.shared.ownPods = node.Ranges
}

// write brings the routes up to date, and then the kernel.
func (p *proxy) write(
	result *reconcile.Result, oldShared sharedRules, node model.Node, changes map[model.Ref]*model.Service, full bool,
) (err error) {
	anew := p.routes == nil || !reflect.DeepEqual(node, p.node)
	if p.routes != nil {
		p.retryUnwritable(changes, full)
		if !reflect.DeepEqual(oldShared.Surroundings, p.shared.Surroundings) {
			addUnchanged(changes, p.routes.SetSurroundings(p.shared.Surroundings))
		}
		addUnchanged(changes, p.hostPorts.tell(p.routes))
	}
	before, after := p.update(node, anew, changes)
	p.shared = p.shared.grown(after.Routes)
	result.Planned = anew || len(changes) > 0 || !reflect.DeepEqual(oldShared, p.shared)
	p.flows.noteChange(before, after)
	p.clients.noteChange(before, after)

	if !full && !anew {
		written, err := p.patch(oldShared, before, after)
		result.Note(written, tableName)
		if err == nil {
			return nil
		}
	}
	// After a failed patch, the table is not what it seemed, or the kernel refuses a Service.
	err = p.writeAll(result)
	if err != nil && p.leaveOutUnwritable() {
		p.shared.largest, p.shared.affinity = nil, false // a Service that is left out may have needed them
		p.shared = p.shared.grown(p.routes.All().Routes)
		err = p.writeAll(result)
	}
	return err
}

// addUnchanged adds Services that are judged anew to the changes, unless a later version is there.
func addUnchanged(changes map[model.Ref]*model.Service, services []*model.Service) {
	for _, s := range services {
		if _, changed := changes[s.Ref]; !changed {
			changes[s.Ref] = s
		}
	}
}

// update brings the routes up to date. If the node itself has changed, it makes them anew.
func (p *proxy) update(node model.Node, anew bool, changes map[model.Ref]*model.Service) (before, after model.Share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.node = node
	if p.routes == nil {
		slots, _ := readSlots() // without them, more is written, and the write reports what is wrong
		p.flows.noteEarlier(slots)
		p.routes = model.NewProxy(node, p.shared.Surroundings, changes, model.Earlier{Slots: slots, Holders: p.holders})
		return before, p.routes.All()
	}
	before, after = p.routes.Update(changes)
	if anew {
		p.routes = p.routes.On(node)
		after = p.routes.All()
	}
	return before, after
}

// patch writes the shared rules first and alone: a packet that is under way sees a new chain as empty.
func (p *proxy) patch(oldShared sharedRules, before, after model.Share) (written bool, err error) {
	if !reflect.DeepEqual(oldShared, p.shared) {
		written, err = p.table.Patch(oldShared.table(model.Share{}), p.shared.table(model.Share{}))
		if err != nil {
			return false, err
		}
	}
	elements, err := p.table.Patch(p.shared.render(before, after), p.shared.render(after, before))
	return written || elements, err
}

func (p *proxy) writeAll(result *reconcile.Result) error {
	all := p.routes.All()
	written, err := p.table.Apply(p.shared.table(all))
	p.table.Forget()
	result.Note(written, tableName)
	if written || !p.serving() {
		p.flows.noteAll(all, p.shared.ServiceRanges)
		p.clients.noteAll(all)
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

func (p *proxy) serving() bool { return p.state.Get().Serving }

// publish sets the proxy's state, if it has changed.
func (p *proxy) publish(state model.ProxyState) {
	if !reflect.DeepEqual(&state, p.state.Get()) {
		p.state.Set(&state)
	}
}

// publishHung makes the node give up its LoadBalancer addresses, and fail the load balancers' health checks.
// The first write of a daemon has no earlier one to be compared with, so it never counts as hung.
func (p *proxy) publishHung() {
	if p.serving() {
		slog.Warn("the Service proxy has not finished a write; this node stops taking load balancers' traffic")
		p.publish(model.ProxyState{LeftOut: p.state.Get().LeftOut})
	}
}

// publishKept is publish for while the daemon has not seen the Services.
func (p *proxy) publishKept() { p.publish(model.ProxyState{Kept: len(servedFamilies()) > 0}) }
