// Package explain says which way a connection takes, whether it is translated,
// and what NetworkPolicy makes of it. It asks the API server and the daemons,
// and sends no packet of that connection.
package explain

import (
	"context"
	"errors"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/access"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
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

// Via is the Service whose address the source connects to.
type Via struct {
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
}

// Flow is the fate of one connection.
type Flow struct {
	From     End             `json:"from"`
	Service  *Via            `json:"service,omitempty"`
	To       End             `json:"to"`
	Protocol corev1.Protocol `json:"protocol"`
	Port     uint16          `json:"port"`

	Path          status.Path `json:"path"`
	Reason        string      `json:"reason"`
	LastHandshake time.Time   `json:"lastHandshake,omitzero"`
	// Seen is the source as the destination sees it. It is unset where that is not known.
	Seen netip.Addr `json:"seen,omitzero"`

	Policy policy.Verdict `json:"policy"`
	// Doubts say why the packets may do otherwise. A flow with any does not pass.
	Doubts []string `json:"doubts,omitempty"`
	Passes bool     `json:"passes"`
}

// Explain answers a question. Names without a namespace are in this one, else in the kubeconfig's.
func Explain(ctx context.Context, a *access.Access, namespace string, q Question) (Answer, error) {
	w, err := readWorld(ctx, a, namespace)
	if err != nil {
		return Answer{}, err
	}
	sources, err := w.resolve(ctx, q.From)
	if err != nil {
		return Answer{}, err
	}
	from := sources[0]
	targets, err := w.targets(ctx, q, from)
	if err != nil {
		return Answer{}, err
	}
	d := &daemons{dial: a.Dial, byNode: map[string]*daemon{}, notes: []string{}, policiesApply: w.api.Client != nil}
	defer d.close()
	if len(sources) > 1 {
		d.note("The source is %s, the first of the Deployment's %d pods.", from.name, len(sources))
	}
	view := policy.NewView(w.known, "", nil)
	var flows []Flow
	for _, to := range targets {
		for _, v6 := range []bool{false, true} {
			f := Flow{From: from.end(v6), Service: to.service, To: to.end(v6), Protocol: q.Protocol, Port: to.port}
			if !f.From.Address.IsValid() || !f.To.Address.IsValid() {
				continue
			}
			d.follow(ctx, &f, from.literal)
			f.Policy = w.judge(d, view, f.forPolicy())
			f.Doubts = append(d.doubts(ctx, &f), to.doubts...)
			f.Passes = f.Path != status.NoPath && len(f.Doubts) == 0 && !d.denies(ctx, f.From.Node, f.Policy.Egress) &&
				!d.denies(ctx, f.To.Node, f.Policy.Ingress)
			flows = append(flows, f)
		}
	}
	if len(flows) == 0 {
		return Answer{}, errors.New("the source and the destination have no address of the same family")
	}
	return Answer{flows, d.notes}, nil
}

func (p party) end(v6 bool) End { return End{p.kind, p.name, p.node, cluster.OfFamily(p.addrs, v6)} }

func (f *Flow) forPolicy() policy.Flow {
	flow := policy.Flow{Src: f.From.Address, Dst: f.To.Address, Protocol: protocols[f.Protocol], Port: f.Port}
	if f.Service != nil {
		flow.ClusterIP, flow.ServicePort = f.Service.Address.Addr(), f.Service.Address.Port()
	}
	return flow
}
