package announce

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
)

const (
	diagnoseEvery = 2 * time.Second
	// unansweredFor is longer than an election takes, and than nodes need to hear of each other's links.
	unansweredFor = 5 * time.Second
	// reporters is how many nodes record an Event about an address. All nodes would record the same one.
	reporters = 10
	// problemsPerCause keeps a fault that hits every address from filling the log and the node's status.
	problemsPerCause = 10
)

const strictARPRemedy = "set ipvs.strictARP to true in kube-proxy's configuration, and restart kube-proxy"

// diagnosisPart names the addresses that no node answers for, and those that another host answers for too.
type diagnosisPart struct {
	*Feature
	lan *lanPart
	// warnings are for the Services.
	warnings wake.Value[[]publish.Warning]

	// obstacles were found in view.
	obstacles map[netip.Addr]balancer.Obstacle
	view      *balancer.View
	// reasons were found in that view, after so many of the lanPart's changes.
	reasons         map[netip.Addr]balancer.Obstacle
	changes         uint64
	unansweredSince map[netip.Addr]time.Time
}

func (p *diagnosisPart) Sync(context.Context, bool) (reconcile.Result, error) {
	result := reconcile.Result{Again: diagnoseEvery}
	view := p.Balancer.Get()
	if view == nil {
		return result, nil
	}
	var warnings []publish.Warning
	unanswered := p.unanswered(view)
	for _, a := range slices.SortedFunc(maps.Keys(unanswered), netip.Addr.Compare) {
		reports := p.reports(view, a)
		for _, s := range view.Addresses[a].Services {
			found := problem.New(Unanswered, "no node answers for %s of Service %s, as %s", a, s.Ref,
				unanswered[a].Reason)
			if reports {
				subject := publish.ServiceSubject(s.Namespace, s.Name, s.UID)
				warnings = append(warnings, publish.Warning{Subject: subject, Problem: found})
			}
			if unanswered[a].Setup && len(result.Problems) < problemsPerCause {
				found.Peer = view.Self // every node finds this, so only the oldest record it on their Node
				result.Problems = append(result.Problems, found)
			}
		}
	}
	if !slices.Equal(warnings, *p.warnings.Get()) {
		p.warnings.Set(&warnings)
	}
	for _, s := range p.lan.links.Segments() {
		result.Problems = append(result.Problems, p.conflicts(s, view)...)
	}
	return result, nil
}

// unanswered returns the addresses that no node has answered for during unansweredFor. A stale node cannot tell.
func (p *diagnosisPart) unanswered(view *balancer.View) map[netip.Addr]balancer.Obstacle {
	if view.Health == election.Stale {
		p.unansweredSince = nil
		return nil
	}
	changes := p.lan.changes.Load()
	outdated := view != p.view || changes != p.changes
	if view != p.view {
		p.view, p.obstacles = view, map[netip.Addr]balancer.Obstacle{}
		for a := range view.Addresses {
			if obstacle := view.Obstacle(a, p.Node.BGP); obstacle.Reason != "" {
				p.obstacles[a] = obstacle
			}
		}
	}
	if outdated {
		p.reasons, p.changes = p.findReasons(view), changes
	}
	lasting, since := map[netip.Addr]balancer.Obstacle{}, map[netip.Addr]time.Time{}
	for a, obstacle := range p.reasons {
		since[a] = cmp.Or(p.unansweredSince[a], time.Now())
		if time.Since(since[a]) >= unansweredFor {
			lasting[a] = obstacle
		}
	}
	p.unansweredSince = since
	return lasting
}

// findReasons adds to the obstacles the addresses that a node may hold, and that none does.
func (p *diagnosisPart) findReasons(view *balancer.View) map[netip.Addr]balancer.Obstacle {
	reasons := maps.Clone(p.obstacles)
	for a := range view.Addresses {
		if _, found := reasons[a]; found {
			continue
		}
		if reason := p.whyNotTaken(view, a); reason != "" {
			reasons[a] = balancer.Obstacle{Reason: reason}
		}
	}
	return reasons
}

// whyNotTaken is for an address that some node may hold. It returns "" if one does, or if this node cannot tell.
func (p *diagnosisPart) whyNotTaken(view *balancer.View, a netip.Addr) string {
	link, holder := p.lan.links.Find(a)
	if holder != "" {
		return ""
	}
	if reason := view.WhyLeftOut(a); reason != "" {
		return "the Service proxy has left the Service out: " + reason
	}
	onLinkAndAble := func(m balancer.Member) bool { return m.Reaches(a) && view.CanServe(m.Name, a) }
	if link == "" || !slices.ContainsFunc(view.Members, onLinkAndAble) {
		return "" // it is announced on another link, or by BGP
	}
	return "the nodes that could are down, run no Podway daemon, or cannot write their Service rules; " +
		"see \"podwayctl status\""
}

// reports is true on the first few nodes that are ready, counting only those on the address's link if this one is.
func (p *diagnosisPart) reports(view *balancer.View, a netip.Addr) bool {
	link, _ := p.lan.links.Find(a)
	before := 0
	for _, m := range view.Members {
		if m.Name == view.Self || before == reporters {
			break
		}
		if !m.NotReady && (link == "" || m.Reaches(a)) {
			before++
		}
	}
	return before < reporters
}

func (p *diagnosisPart) conflicts(s *lan.Segment, view *balancer.View) (problems []problem.Problem) {
	ipvs := p.kernelAnswersForIPVS(s, view)
	if ipvs {
		problems = append(problems, problem.New(Conflict, "kube-proxy runs in IPVS mode without strictARP, so this "+
			"node answers for every IPv4 LoadBalancer address on %s, whichever node holds it; %s", s.Link.Name,
			strictARPRemedy))
	}
	rivals := s.LastingRivals()
	addrs := slices.SortedFunc(maps.Keys(rivals), netip.Addr.Compare)
	for _, a := range addrs[:min(len(addrs), problemsPerCause)] {
		other, node := rivals[a], nodeWithMAC(view, s.Link.Index, rivals[a].MAC)
		cause := "take the address from that host, or out of --load-balancer-cidr. A DHCP server's range and " +
			"MetalLB are the usual causes"
		switch {
		case other.Probes:
			cause = "it acts as a Podway node, and this node does not hear its beats. Let the LAN carry broadcast " +
				"frames of Ethernet type 0x88B5 between the nodes"
		case ipvs && a.Is4():
			cause = "kube-proxy runs in IPVS mode; " + strictARPRemedy
		case node != "":
			cause = fmt.Sprintf("that is node %s. If kube-proxy runs there in IPVS mode, %s. If MetalLB's speaker "+
				"runs there, remove it", node, strictARPRemedy)
		}
		problems = append(problems, problem.New(Conflict,
			"the host with MAC %s answers for the LoadBalancer address %s on %s too: %s", other.MAC, a, s.Link.Name,
			cause))
	}
	return problems
}

// kernelAnswersForIPVS is true where kube-proxy puts the addresses on its own link, and the kernel answers ARP for
// the addresses of all links.
func (p *diagnosisPart) kernelAnswersForIPVS(s *lan.Segment, view *balancer.View) bool {
	sysctls := p.Node.Folders.Sysctls
	if sysctls.Get("ipv4/conf/"+machine.IPVSLink+"/arp_ignore") == "" { // there is no such link
		return false
	}
	if max(sysctls.Get("ipv4/conf/all/arp_ignore"), sysctls.Get("ipv4/conf/"+s.Link.Name+"/arp_ignore")) != "0" {
		return false
	}
	for a := range view.Addresses {
		if a.Is4() && s.Holds(a) {
			return true
		}
	}
	return false
}

// nodeWithMAC returns "" unless the kernel has a node's address at a MAC.
func nodeWithMAC(view *balancer.View, link int, mac net.HardwareAddr) string {
	neighbours, _ := netlink.NeighList(link, netlink.FAMILY_ALL)
	for _, neighbour := range neighbours {
		if !bytes.Equal(neighbour.HardwareAddr, mac) {
			continue
		}
		addr, _ := netipx.FromStdIP(neighbour.IP)
		if i := slices.IndexFunc(view.Members, func(m balancer.Member) bool { return m.Addr == addr }); i >= 0 {
			return view.Members[i].Name
		}
	}
	return ""
}
