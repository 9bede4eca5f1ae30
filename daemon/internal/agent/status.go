package agent

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/version"
)

func (a *agent) status() status.Node {
	ready := a.features.install.Ready.IsOpen() && a.servesServices() // first, so that what follows is at least as new
	s := a.node.Status.Node()
	s.Name, s.Version, s.Ready = a.node.NodeName, version.String(), ready
	s.Parts, s.Problems = a.node.Parts.Status(), a.problems.All()
	for _, part := range s.Parts {
		s.Counters.Repairs += part.Repairs
		s.Counters.Writes += part.Writes
	}
	return s
}

// servesServices is true also where another program is the Service proxy. It is false while a lost setting
// would end LoadBalancer addresses if the rollout went on.
func (a *agent) servesServices() bool {
	proxy := a.features.proxy.Proxy.Get()
	return (proxy == nil || proxy.Serving) && !a.features.balancer.SettingLost.Load()
}

// peers describes the named peers, or all if none is named.
func (a *agent) peers(only []string) []status.Peer {
	var names []string
	if network := a.features.routing.Network.Get(); network != nil {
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
	text := "not ready"
	switch {
	case !a.features.install.Ready.IsOpen():
	case !a.servesServices():
		text += ": the Services are not served"
	case !a.features.health.PeersReached.IsOpen():
		text += ": no peer has answered through the pod network, though some are up"
	default:
		_, _ = fmt.Fprintln(w, "ok")
		return
	}
	for _, p := range a.problems.All() {
		text += "\n" + p.Message
	}
	http.Error(w, text, http.StatusServiceUnavailable)
}
