package agent

import (
	"log/slog"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// peerReporters is how many nodes, the oldest, turn a peer's problem into an Event.
// All nodes see the same bad Node, and thousands of Events would bury it.
const peerReporters = 10

func (a *agent) problemsChanged(raised, cleared []problem.Problem) {
	reworded := map[problem.Kind]bool{}
	for _, p := range raised {
		slog.Warn(p.Message, "problem", p.Kind)
		reworded[p.Kind] = true
	}
	for _, p := range cleared {
		if !reworded[p.Kind] {
			slog.Info("problem cleared", "problem", p.Kind)
		}
	}
	if events := a.events.Load(); events != nil {
		events.Wake()
	}
}

// warnings returns the problems that this node turns into Events.
func (a *agent) warnings() (warnings []publish.Warning) {
	problems := a.problems.All()
	aboutPeer := func(p problem.Problem) bool { return p.Peer != "" }
	if slices.ContainsFunc(problems, aboutPeer) && !a.reportsPeers() {
		problems = slices.DeleteFunc(problems, aboutPeer)
	}
	for _, p := range problems {
		warnings = append(warnings, publish.Warning{Subject: publish.NodeSubject(a.node.NodeName), Problem: p})
	}
	return warnings
}

func (a *agent) reportsPeers() bool {
	network := a.features.routing.Network.Get()
	if network == nil {
		return false
	}
	older := 0
	for _, peer := range network.Peers {
		if peer.Node.Announced && cluster.CompareAge(peer.Node, network.Self) < 0 {
			older++
		}
	}
	return older < peerReporters
}
