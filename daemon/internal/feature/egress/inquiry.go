package egress

import (
	"context"
	"log/slog"
	"sync"

	"github.com/podway/podway/daemon/internal/model/cluster"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/nodestate"
)

// inquiryPart is for a daemon that has neither a range nor a record. An upgrade may have lost the range before this
// node joined. So the part looks at the Nodes once, and turns the feature on if one of them still has it.
type inquiryPart struct {
	*Feature
	// isNew says that the node has never taken pods with the feature off. Its pods wait until it knows.
	isNew bool
}

func (f *Feature) startInquiry() {
	p := &inquiryPart{Feature: f}
	_, _ = f.Node.State.Update(func(s *nodestate.State) { // the part writes the state again, and reports a failure
		p.isNew = len(s.Ranges) == 0 || s.WaitForEgress
		s.WaitForEgress = p.isNew
	})
	runner := f.Node.AddBeforePods(reconcile.Spec{Name: "egress inquiry", Failure: Failed}, p)
	f.firstUsers.OnChange(runner.Wake)
}

func (p *inquiryPart) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	users := p.firstUsers.Get()
	if users == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	if len(*users) == 0 {
		return reconcile.Result{Done: true}, p.holdBackNewPods(false)
	}
	slog.Info("this daemon has no --egress-cidr, but a Node says that egress addresses are on", "node", (*users)[0])
	var last record
	if !p.isNew {
		// One Node's word must not stop a node that already takes pods, even if it may not read the Namespaces.
		last.Namespaces = map[string]model.Annotation{}
	}
	p.Node.Go(func(context.Context) error { return p.startParts(ctx, last) })
	return reconcile.Result{Done: true}, nil
}

// noteFirstUsers reads the first list of Nodes at once, since this daemon is about to replace its Node's announcement.
func noteFirstUsers(nodes *wake.Value[cluster.List[*cluster.Node]], users *wake.Value[[]string]) {
	nodes.OnChange(sync.OnceFunc(func() { users.Set(new(usersAmong(*nodes.Get()))) }))
}

// usersAmong names the nodes which announce that they have egress addresses on.
func usersAmong(nodes cluster.List[*cluster.Node]) (names []string) {
	for _, n := range nodes {
		if n.Announcement != nil && n.Announcement.Egress != nil {
			names = append(names, n.Name)
		}
	}
	return names
}
