package announce

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"time"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
)

// viewPart publishes Outputs.Balancer.
type viewPart struct {
	*Feature
	feed      *servicewatch.Feed
	contact   *kube.Contact
	kubeProxy kubeProxyPart
	book      balancer.Book
	// restored is the last daemon's view, if the node has not rebooted since.
	restored *balancer.View
	// members was made from nodes.
	members []balancer.Member
	nodes   *cluster.List[*cluster.Node]
}

// Sync publishes the restored view until the API server has been read, and with neither it publishes nothing.
func (p *viewPart) Sync(context.Context, bool) (reconcile.Result, error) {
	var result reconcile.Result
	result.Report(Failed, p.feed.Err())
	next := &balancer.View{Self: p.Node.NodeName}
	changed := false
	if nodes := p.Nodes.Get(); nodes != nil {
		changed = p.follow(nodes)
	}
	switch {
	case p.book.Addresses != nil:
		next.Addresses, next.Members = p.book.Addresses, p.members
	case p.restored != nil:
		next.Addresses, next.Members, next.Restored = p.restored.Addresses, p.restored.Members, true
		result.Waiting = true
	default:
		result.Waiting = true
		return result, nil
	}
	next.Health = max(p.health(next), *p.kubeProxy.health.Get())
	if proxy := p.Proxy.Get(); proxy != nil {
		next.LeftOut = proxy.LeftOut
	}
	last := p.Balancer.Get()
	if last != nil && !last.Restored && last.Health != next.Health {
		slog.Info("this node's health for LoadBalancer addresses has changed", "health", next.Health)
	}
	if changed || last == nil || last.Health != next.Health || !maps.Equal(last.LeftOut, next.LeftOut) {
		p.Balancer.Set(next)
	}
	return result, nil
}

func (p *viewPart) follow(nodes *cluster.List[*cluster.Node]) (changed bool) {
	changes, synced := p.feed.Drain()
	if !synced {
		return false
	}
	changed = p.book.Update(changes, time.Now())
	if nodes == p.nodes {
		return changed
	}
	p.nodes = nodes
	members := balancer.MembersOf(*nodes)
	if reflect.DeepEqual(members, p.members) {
		return changed
	}
	p.members = members
	return true
}

func (p *viewPart) health(view *balancer.View) election.Health {
	proxy, routed := p.Proxy.Get(), p.Routed.IsOpen()
	switch {
	case proxy != nil && !proxy.Serving && !proxy.Kept:
		return election.Broken
	case !routed && p.restored == nil: // the kernel may have no route to the pods yet
		return election.Broken
	case !routed || view.Restored || p.contact.Lost() || p.feed.Err() != nil:
		return election.Stale
	case proxy != nil && !proxy.Serving: // the kernel has an earlier daemon's rules, which nothing updates yet
		return election.Stale
	}
	if self := view.Member(view.Self); self != nil && self.Cordoned {
		return election.Draining
	}
	return election.Healthy
}
