package agent

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/version"
)

func (a *agent) status() status.Node {
	ready := a.node.Ready.IsOpen() // first, so that what follows is at least as new
	s := a.node.Status.Node()
	s.Name, s.Version, s.Ready = a.node.NodeName, version.String(), ready
	s.Parts, s.Problems = a.node.Parts.Status(), a.problems.All()
	for _, part := range s.Parts {
		s.Counters.Repairs += part.Repairs
		s.Counters.Writes += part.Writes
	}
	return s
}

// peers describes the named peers, or all if none is named.
func (a *agent) peers(only []string) []status.Peer {
	var names []string
	if network := a.node.Network.Get(); network != nil {
		for _, peer := range network.Peers {
			if len(only) == 0 || slices.Contains(only, peer.Node.Name) {
				names = append(names, peer.Node.Name)
			}
		}
	}
	return a.node.Status.Peers(names)
}

// healthz does not depend on the API server: a restart would not bring that back.
func (a *agent) healthz(w http.ResponseWriter, _ *http.Request) {
	for _, part := range a.node.Parts.Status() {
		if part.State == status.PartStuck {
			http.Error(w, fmt.Sprintf("the part %q is stuck", part.Name), http.StatusServiceUnavailable)
			return
		}
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func (a *agent) readyz(w http.ResponseWriter, _ *http.Request) {
	ready, text := a.node.Ready.IsOpen(), "not ready"
	for _, condition := range a.node.BeforeReady {
		if ready && !condition.Met.IsOpen() {
			ready = false
			text += ": " + condition.Unmet
		}
	}
	if ready {
		_, _ = fmt.Fprintln(w, "ok")
		return
	}
	for _, p := range a.problems.All() {
		text += "\n" + p.Message
	}
	http.Error(w, text, http.StatusServiceUnavailable)
}
