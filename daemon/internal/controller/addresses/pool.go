package addresses

import (
	"fmt"
	"iter"
	"net/netip"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/ips"
)

// pool is the ranges, less what the cluster or the LAN uses otherwise.
type pool struct {
	ranges balancer.Ranges
	usable *netipx.IPSet
	// overlaps has a warning for each thing that had to be left out, and should not have been there.
	overlaps []publish.Warning
}

func newPool(ranges balancer.Ranges, c *task.Cluster, settings task.Settings) pool {
	p := pool{ranges: ranges}
	var usable netipx.IPSetBuilder
	for _, r := range ranges {
		usable.AddRange(r)
	}
	leaveOut := func(subject publish.Subject, used netip.Prefix, format string, args ...any) {
		for _, r := range ranges {
			if !r.Overlaps(netipx.RangeOfPrefix(used)) {
				continue
			}
			usable.RemovePrefix(used)
			p.overlaps = append(p.overlaps, publish.Warning{Subject: subject, Problem: problem.New(Overlap,
				"--load-balancer-cidr %s overlaps %s, and no Service gets an address there; choose another range",
				balancer.Describe(r), fmt.Sprintf(format, args...))})
		}
	}
	apiService := publish.Subject{APIVersion: "v1", Kind: "Service", Namespace: "default", Name: "kubernetes"}
	for _, r := range c.Services.Ranges {
		leaveOut(apiService, r.Prefix, "service range %s (%s)", r.Prefix, r.Origin)
	}
	for _, r := range settings.ServiceCIDRs {
		leaveOut(apiService, r, "service range %s (--service-cidr)", r)
	}
	for _, n := range c.Nodes {
		for _, r := range n.AllRanges() {
			leaveOut(publish.NodeSubject(n.Name), r, "pod range %s of node %s", r, n.Name)
		}
		for _, a := range n.AllAddresses() {
			leaveOut(publish.NodeSubject(n.Name), ips.Single(a), "the address %s of node %s", a, n.Name)
		}
		if n.Announcement != nil {
			removeEnds(&usable, n.Announcement.BalancerSubnets)
		}
	}
	p.usable, _ = usable.IPSet() // the ranges are valid
	return p
}

// removeEnds leaves out each subnet's own address, and in IPv4 its broadcast address.
func removeEnds(usable *netipx.IPSetBuilder, subnets []netip.Prefix) {
	for _, subnet := range subnets {
		if !subnet.IsValid() || subnet.Bits() > subnet.Addr().BitLen()-2 {
			continue
		}
		usable.Remove(subnet.Masked().Addr())
		if subnet.Addr().Is4() {
			usable.Remove(netipx.PrefixLastIP(subnet))
		}
	}
}

// offers yields the addresses that are given out unasked, in the order of the
// ranges. Those that end in .0 or .255 are not, since some clients refuse them.
func (p pool) offers(v6 bool) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, r := range p.ranges {
			for _, part := range p.usable.Ranges() {
				if r.From().Is6() != v6 || !r.Overlaps(part) {
					continue
				}
				a := r.From()
				if a.Less(part.From()) {
					a = part.From()
				}
				for ; r.Contains(a) && part.Contains(a); a = a.Next() {
					last := a.As16()[15]
					if (v6 || last != 0 && last != 255) && !yield(a) {
						return
					}
				}
			}
		}
	}
}
