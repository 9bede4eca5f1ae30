package agent

import (
	"context"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/feature/enforce"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// startPolicy runs the enforcer, and calls fail if it cannot start.
func (a *agent) startPolicy(ctx context.Context, fail func(error)) {
	a.enforcer = enforce.New(enforce.Config{
		Client: a.client, NodeName: a.cfg.NodeName, DataDir: a.cfg.DataDir, Enabled: a.cfg.NetworkPolicy,
		Problems: a.problems,
		SetWaitForPolicy: func(wait bool) error {
			_, err := a.state.update(func(s *nodestate.State) { s.WaitForPolicy = wait })
			a.setPolicyActive(wait)
			return err
		},
	})
	go func() {
		if err := a.enforcer.Run(ctx); err != nil {
			fail(err)
		}
	}()
	go func() {
		select {
		case <-a.enforcer.Synced():
			a.queue.add(filesChanged, 0)
		case <-ctx.Done():
		}
	}()
}

func (a *agent) policySynced() bool {
	select {
	case <-a.enforcer.Synced():
		return true
	default:
		return false
	}
}

// policyNodes is the nodes as the enforcer knows them, by name.
type policyNodes []policy.Node

// setPolicyActive spares a cluster with no policy the list of its nodes.
func (a *agent) setPolicyActive(active bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.policyActive = active; !active {
		a.policyNodes = nil
		a.enforcer.SetNodes(nil)
	} else if a.in.View != nil {
		a.tellPolicy(true, nil)
	}
}

// tellPolicy passes on the addresses of the dirty nodes, or of all.
func (a *agent) tellPolicy(all bool, dirty []string) {
	if !a.policyActive {
		return
	}
	var nodes policyNodes
	if all {
		dirty = nil
		for n := range a.in.View.Nodes() {
			nodes = append(nodes, a.policyNode(n))
		}
		slices.SortFunc(nodes, func(x, y policy.Node) int { return strings.Compare(x.Name, y.Name) })
	} else {
		nodes = slices.Clone(a.policyNodes) // the enforcer keeps the last one
	}
	for _, name := range dirty {
		i, found := slices.BinarySearchFunc(nodes, name, func(n policy.Node, name string) int {
			return strings.Compare(n.Name, name)
		})
		switch n := a.in.View.Node(name); {
		case n == nil && found:
			nodes = slices.Delete(nodes, i, i+1)
		case found:
			nodes[i] = a.policyNode(n)
		case n != nil:
			nodes = slices.Insert(nodes, i, a.policyNode(n))
		}
	}
	a.policyNodes = nodes
	a.enforcer.SetNodes(nodes)
}

func (a *agent) policyNode(n *cluster.Node) policy.Node {
	node := policy.Node{Name: n.Name, Addrs: n.Addresses()}
	for i, r := range n.Ranges {
		// A refused range may be another node's.
		if peer := a.peers[n.Name]; peer == nil || peer.Node == n && peer.Ranges[i].Routed {
			node.TunnelAddrs = append(node.TunnelAddrs, owned.NodeAddr(r))
		}
	}
	return node
}
