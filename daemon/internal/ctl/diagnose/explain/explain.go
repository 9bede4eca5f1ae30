// Package explain says which way a connection takes, whether it is translated,
// and what NetworkPolicy makes of it. It asks the API server and the daemons,
// and sends no packet of that connection.
package explain

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The paths that lead to no peer.
const (
	Local    status.Path = "local"
	Underlay status.Path = "underlay"
	Outside  status.Path = "outside"
	Unknown  status.Path = "unknown"
)

// Answer has a flow for each family, and for each backend of a Service.
type Answer struct {
	Flows []Flow   `json:"flows"`
	Notes []string `json:"notes"`
}

// End is one end of a flow.
type End struct {
	Kind    Kind       `json:"kind"`
	Name    string     `json:"name,omitempty"`
	Node    string     `json:"node,omitempty"`
	Address netip.Addr `json:"address"`
}

// Via is the Service, or the hostPort, that the source connects to.
type Via struct {
	// Kind is ClusterIP, NodePort, LoadBalancer, externalIP or hostPort.
	Kind string `json:"kind"`
	// Name is that of the Service, or of the pod that has the hostPort.
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`

	otherProxy bool
}

// Flow is the fate of one connection.
type Flow struct {
	From    End     `json:"from"`
	Lookup  *Lookup `json:"lookup,omitempty"`
	Service *Via    `json:"service,omitempty"`
	// Relay is the node by which a client from elsewhere enters. Path starts there.
	Relay    string          `json:"relay,omitempty"`
	To       End             `json:"to"`
	Protocol corev1.Protocol `json:"protocol"`
	Port     uint16          `json:"port"`

	Path   status.Path `json:"path"`
	Reason string      `json:"reason"`
	// Health is what the probes along the path to another node show.
	Health        status.PeerHealth `json:"health,omitempty"`
	LastHandshake time.Time         `json:"lastHandshake,omitzero"`
	// Seen is the source as the destination sees it. It is unset where that is not known.
	Seen netip.Addr `json:"seen,omitzero"`

	Policy policy.Verdict `json:"policy"`
	// Failures are what stops the flow, apart from the path and the policies' verdict.
	Failures []string `json:"failures,omitempty"`
	// Uncertainties say why the packets may do otherwise. A flow with any does not pass.
	Uncertainties []string `json:"doubts,omitempty"`
	Passes        bool     `json:"passes"`
}

// Explain answers a question. Names without a namespace are in this one, else in the kubeconfig's.
func Explain(ctx context.Context, a *access.Access, namespace string, q Question) (Answer, error) {
	w, err := readWorld(ctx, a, namespace)
	if err != nil {
		return Answer{}, err
	}
	d := &daemons{dial: a.Dial, byNode: map[string]*daemon{}, notes: []string{}, policiesApply: w.api.Client != nil}
	defer d.close()
	w.daemons = d

	sources, err := w.resolve(ctx, q.From)
	if err != nil {
		return Answer{}, err
	}
	from := sources[0]
	if len(sources) > 1 {
		d.note("The source is %s, the first of the Deployment's %d pods.", from.name, len(sources))
	}
	targets, err := w.targets(ctx, q, from)
	if err != nil {
		return Answer{}, err
	}

	view := policy.NewView(w.known, "", nil)
	var flows []Flow
	for _, to := range targets {
		for _, v6 := range []bool{false, true} {
			f := Flow{
				From: from.end(v6), Lookup: to.lookup, Service: to.via, Relay: to.relay, To: to.end(v6),
				Protocol: q.Protocol, Port: to.port,
			}
			if f.From.Address.IsValid() && f.To.Address.IsValid() {
				w.complete(ctx, view, &f, from, to)
				flows = append(flows, f)
			}
		}
	}
	if len(flows) == 0 {
		return Answer{}, errors.New("the source and the destination have no address of the same family")
	}
	return Answer{flows, d.notes}, nil
}

// complete fills in a flow whose ends are set.
func (w *world) complete(ctx context.Context, view *policy.View, f *Flow, from party, to target) {
	d := w.daemons
	var client netip.Addr // as policy sees it
	if f.Relay == "" {
		d.follow(ctx, f, from.literal)
		client = f.From.Address
		w.noteTranslation(f)
		d.followEgress(ctx, f)
	} else {
		client = w.followRelayed(ctx, f, to.masqueraded)
	}
	f.Policy = w.judge(view, f, client)
	f.Failures = slices.Concat(to.failures, d.failures(ctx, f))
	f.Uncertainties = slices.Concat(d.uncertainties(ctx, f), to.uncertainties)
	denied := d.denies(ctx, f.From.Node, f.Policy.Egress) || d.denies(ctx, f.To.Node, f.Policy.Ingress)
	f.Passes = f.Path != status.NoPath && len(f.Failures) == 0 && len(f.Uncertainties) == 0 && !denied
}

// noteTranslation is for a connection that its own node translates from an address other than a ClusterIP.
func (w *world) noteTranslation(f *Flow) {
	if f.Service == nil || f.Service.Kind == services.AtClusterIP.String() {
		return
	}
	if f.From.Kind == Pod && len(w.policies) > 0 {
		w.daemons.note("Policy judges the real two ends, the client pod and the backend, whichever address is dialled.")
	} else if f.Service.Kind != hostPort {
		f.Seen = netip.Addr{} // whether it is masqueraded depends on the proxy
	}
}

// followRelayed sets the path from the node by which the flow enters, and returns the client as policy sees it.
func (w *world) followRelayed(ctx context.Context, f *Flow, masqueraded bool) netip.Addr {
	relay, _ := w.node(f.Relay)
	onward := Flow{From: relay.end(f.To.Address.Is6()), To: f.To}
	w.daemons.follow(ctx, &onward, false)
	f.Path, f.Reason, f.Health, f.LastHandshake = onward.Path, onward.Reason, onward.Health, onward.LastHandshake
	if f.Path == Local {
		f.Reason = "the destination is on the node by which the connection enters"
	}
	f.Seen = f.From.Address
	if masqueraded {
		f.Seen = onward.From.Address
	}
	if f.To.Node == f.Relay { // that node judges before it masquerades
		return f.From.Address
	}
	return f.Seen
}

func (p party) end(v6 bool) End { return End{p.kind, p.name, p.node, cluster.OfFamily(p.addrs, v6)} }

func (f *Flow) forPolicy(client netip.Addr) policy.Flow {
	flow := policy.Flow{Src: client, Dst: f.To.Address, Protocol: protocols[f.Protocol], Port: f.Port}
	if f.Service != nil {
		flow.Dialled, flow.DialledKind = f.Service.Address, f.Service.Kind
	}
	return flow
}
