package agent

import (
	"log/slog"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// elders is how many nodes, the oldest, turn a peer's problem into an Event.
// All nodes see the same bad Node, and thousands of Events would bury it.
const elders = 10

func (a *agent) logProblems(raised, cleared []problem.Problem) {
	for _, p := range cleared {
		if !slices.ContainsFunc(raised, func(r problem.Problem) bool { return r.Kind == p.Kind }) {
			slog.Info("problem cleared", "problem", p.Kind)
		}
	}
	for _, p := range raised {
		slog.Warn(p.Message, "problem", p.Kind)
	}
	a.problemsChanged.Raise()
}

func (a *agent) eventProblems() []problem.Problem {
	return slices.DeleteFunc(a.problems.All(), func(p problem.Problem) bool { return p.Peer != "" && !a.elder.Load() })
}

func (a *agent) rankSelf() {
	older := 0
	for n := range a.in.View.Nodes() {
		if n.Announced && cluster.CompareAge(n, a.in.Self) < 0 {
			older++
		}
	}
	if a.elder.Swap(older < elders) != (older < elders) {
		a.problemsChanged.Raise()
	}
}
