package egress

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/lan"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/metrics"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

const (
	diagnoseEvery = time.Second
	// notHeldFor is longer than an election takes.
	notHeldFor = 5 * time.Second
	// reporters is how many nodes record an Event about a namespace. All nodes would record the same one.
	reporters = 10
	// mostProblems keeps a fault that hits every namespace from filling the log and the node's status.
	mostProblems = 10
)

func (f *Feature) startReports(links *lan.Links) error {
	node := f.Node
	flows := &flowsPart{Feature: f}
	flows.use.Set(new(map[netip.Addr]portUse))
	f.holders.OnChange(node.Parts.Add(f.partSpec("egress connections"), flows).Wake)

	diagnosis := &diagnosisPart{Feature: f, links: links}
	diagnosis.warnings.Set(new([]publish.Warning))
	runner := node.Parts.Add(f.partSpec("egress diagnosis"), diagnosis)
	f.view.OnChange(runner.Wake)
	f.holders.OnChange(runner.Wake)
	events := &publish.Events{
		Client: node.API, Host: node.NodeName, Current: func() []publish.Warning { return *diagnosis.warnings.Get() },
	}
	diagnosis.warnings.OnChange(node.Parts.Add(f.partSpec("egress events"), events).Wake)

	return node.Metrics.Register(egressMetrics{flows})
}

// describe returns nil while the holders are not known.
func (f *Feature) describe(view *model.View) *status.Egress {
	holders := f.holders.Get()
	if view == nil || holders == nil {
		return nil
	}
	s := &status.Egress{Addresses: []status.EgressAddress{}}
	for _, a := range slices.SortedFunc(maps.Keys(view.Addresses), netip.Addr.Compare) {
		address := status.EgressAddress{
			Address: a, Namespaces: view.Addresses[a].Namespaces, Via: string(view.Addresses[a].Via),
			Holder: (*holders)[a],
		}
		if address.Holder == "" {
			address.Reason = view.WhyNotHeld(a)
		}
		s.Addresses = append(s.Addresses, address)
	}
	for _, name := range slices.Sorted(maps.Keys(view.Namespaces)) {
		if n := view.Namespaces[name]; n.Refusal != "" {
			s.Refused = append(s.Refused, status.RefusedEgress{Namespace: name, Annotation: n.Text, Reason: n.Refusal})
		}
	}
	return s
}

// diagnosisPart names the namespaces that reach nothing outside, and the addresses that another host answers for too.
type diagnosisPart struct {
	*Feature
	links        *lan.Links
	warnings     wake.Value[[]publish.Warning]
	notHeldSince map[netip.Addr]time.Time
}

func (p *diagnosisPart) Sync(context.Context, bool) (result reconcile.Result, err error) {
	view := p.view.Get()
	state := p.describe(view)
	if state == nil {
		return result, nil
	}
	if len(state.Addresses) > 0 {
		result.Again = diagnoseEvery
	}
	warnings := p.cutOff(view, state)
	for _, w := range warnings[:min(len(warnings), mostProblems)] {
		w.Problem.Peer = view.Self // every node finds this, so only the oldest record it on their Node
		result.Problems = append(result.Problems, w.Problem)
	}
	if len(warnings) > 0 && !reports(view) {
		warnings = nil
	}
	if !slices.Equal(warnings, *p.warnings.Get()) {
		p.warnings.Set(&warnings)
	}
	for _, s := range p.links.Segments() {
		for a, rival := range s.LastingRivals() {
			result.Problems = append(result.Problems, problem.New(Conflict,
				"the host with MAC %s answers for the egress address %s on %s too; take the address from that host. "+
					"If that is a node, let the LAN carry broadcast frames of Ethernet type %#x",
				rival.MAC, a, s.Link.Name, owned.EgressBeats))
		}
	}
	return result, nil
}

// cutOff returns a warning for each namespace whose pods reach nothing outside.
func (p *diagnosisPart) cutOff(view *model.View, state *status.Egress) (warnings []publish.Warning) {
	warn := func(namespace string, found problem.Problem) {
		subject := publish.Subject{
			APIVersion: "v1", Kind: "Namespace", Name: namespace, UID: view.Namespaces[namespace].UID,
		}
		warnings = append(warnings, publish.Warning{Subject: subject, Problem: found})
	}
	for _, r := range state.Refused {
		warn(r.Namespace, problem.New(Refused,
			"the pods of namespace %s reach nothing outside the cluster, since its annotation %s is %.120q: %s; "+
				"mend or remove the annotation", r.Namespace, owned.EgressAnnotation, r.Annotation, r.Reason))
	}
	since := map[netip.Addr]time.Time{}
	for _, a := range state.Addresses {
		if a.Holder != "" {
			continue
		}
		since[a.Address] = cmp.Or(p.notHeldSince[a.Address], time.Now())
		if time.Since(since[a.Address]) < notHeldFor {
			continue
		}
		for _, namespace := range a.Namespaces {
			warn(namespace, problem.New(NotHeld,
				"the pods of namespace %s reach nothing outside the cluster, since no node holds its egress address "+
					"%s: %s", namespace, a.Address, a.Reason))
		}
	}
	p.notHeldSince = since
	return warnings
}

// reports is true on the first few nodes that are ready.
func reports(view *model.View) bool {
	before := 0
	for _, m := range view.Members {
		if m.Name == view.Self || before == reporters {
			break
		}
		if !m.NotReady {
			before++
		}
	}
	return before < reporters
}

var (
	addressCount = metrics.Describe("egress_addresses", "Egress addresses in use, by who holds them.", "holder")
	refusedCount = metrics.Describe("egress_refused_namespaces", "Namespaces whose egress annotation is wrong.")
	portShare    = metrics.Describe("egress_source_ports_used_ratio",
		"The share of its source ports that an address of this node uses toward its busiest destination.", "address")
)

type egressMetrics struct{ flows *flowsPart }

func (egressMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- addressCount
	out <- refusedCount
	out <- portShare
}

func (m egressMetrics) Collect(out chan<- prometheus.Metric) {
	state := cmp.Or(m.flows.describe(m.flows.view.Get()), &status.Egress{})
	counts := map[string]float64{"self": 0, "other": 0, "none": 0}
	for _, a := range state.Addresses {
		switch a.Holder {
		case m.flows.Node.NodeName:
			counts["self"]++
		case "":
			counts["none"]++
		default:
			counts["other"]++
		}
	}
	for holder, count := range counts {
		out <- prometheus.MustNewConstMetric(addressCount, prometheus.GaugeValue, count, holder)
	}
	out <- prometheus.MustNewConstMetric(refusedCount, prometheus.GaugeValue, float64(len(state.Refused)))
	for a, use := range *m.flows.use.Get() {
		share := float64(use.ports) / sourcePorts
		out <- prometheus.MustNewConstMetric(portShare, prometheus.GaugeValue, share, a.String())
	}
}
