package announce

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/metrics"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
)

// unansweredFor is longer than an election takes, and than nodes need to hear of each other's links.
const unansweredFor = 7 * time.Second

// shown is what the last pass worked with.
type shown struct {
	addresses map[netip.Addr]*balancer.Address
	segments  []*segment
}

// find returns the link and the holder of an address, as far as this node knows them.
func (s shown) find(a netip.Addr) (link, holder string) {
	for _, segment := range s.segments {
		if segment.holds(a) {
			return segment.link.Name, segment.holder(a)
		}
	}
	return "", ""
}

// unanswered names the addresses that no node answers for, where a person can change that.
func (p *part) unanswered(now shown, network *plan.Network) (problems []problem.Problem) {
	since := map[netip.Addr]time.Time{}
	for a, address := range now.addresses {
		link, holder := now.find(a)
		if holder != "" || link == "" && network.BGP {
			continue
		}
		since[a] = cmp.Or(p.unansweredSince[a], time.Now())
		if time.Since(since[a]) < unansweredFor {
			continue
		}
		self := network.Self
		switch {
		case link != "" && self.Exclusion == cluster.ExcludedByLabel && address.HasEndpointOn(self.Name):
			problems = append(problems,
				problem.New(Unanswered, "no node answers for %s of Service %s, and node %s may not, as it has the "+
					"label %s; remove that with \"kubectl label node %[3]s %[4]s-\"",
					a, address.Services[0], self.Name, cluster.ExcludeLabel))
		case link == "" && !slices.ContainsFunc(network.Peers, func(p *plan.Peer) bool { return onLinkOf(p.Node, a) }):
			found := problem.New(Unanswered, "no node answers for %s of Service %s, as no node's link has a subnet "+
				"that holds it; choose --load-balancer-cidr inside the LAN's subnet, or announce it by BGP",
				a, address.Services[0])
			found.Peer = self.Name // every node finds this, so only the oldest record it
			problems = append(problems, found)
		case link == "":
			delete(since, a) // it is another link's, so look at the peers again only later
		}
	}
	p.unansweredSince = since
	return problems
}

func (p *part) describe(s *status.Node) {
	now := p.shown.Get()
	if now == nil {
		return
	}
	for _, a := range slices.SortedFunc(maps.Keys(now.addresses), netip.Addr.Compare) {
		address := status.BalancerAddress{Address: a}
		address.Link, address.Holder = now.find(a)
		for _, ref := range now.addresses[a].Services {
			address.Services = append(address.Services, status.Ref(ref))
		}
		s.LoadBalancer = append(s.LoadBalancer, address)
	}
}

var (
	addressCount = metrics.Describe("load_balancer_addresses",
		"LoadBalancer addresses on this node's links, by who answers for them.", "holder")
	takenCount = metrics.Describe("load_balancer_takeovers_total",
		"Times that this node began to answer for an address.")
)

type addressMetrics struct{ part *part }

func (addressMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- addressCount
	out <- takenCount
}

func (m addressMetrics) Collect(out chan<- prometheus.Metric) {
	var s status.Node
	m.part.describe(&s)
	counts := map[string]float64{"self": 0, "other": 0, "none": 0}
	for _, a := range s.LoadBalancer {
		switch {
		case a.Holder == m.part.node.NodeName:
			counts["self"]++
		case a.Holder != "":
			counts["other"]++
		case a.Link != "":
			counts["none"]++
		}
	}
	for holder, count := range counts {
		out <- prometheus.MustNewConstMetric(addressCount, prometheus.GaugeValue, count, holder)
	}
	out <- prometheus.MustNewConstMetric(takenCount, prometheus.CounterValue, float64(m.part.taken.Load()))
}
