package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/ips"
)

// Peer is the plan for one other node.
type Peer struct {
	Node *cluster.Node
	// Ranges has an entry for each of the node's podCIDRs, and then for each extra or inherited range.
	Ranges []Range
	// Addresses are those of the node that pods reach without NAT.
	Addresses []netip.Addr
	// Endpoint is where tunnel or WireGuard packets go; zero if nowhere.
	Endpoint netip.Addr
	Problems []problem.Problem
}

// Range is a peer's pod range. The peer's addresses of the same family take the same path.
type Range struct {
	Prefix netip.Prefix
	// Extra says that it takes the path of the podCIDR of its family, and is never probed.
	Extra bool
	// Routed is false for a range that is refused.
	Routed bool
	// Probe says that probes are answered for this peer, and Probed that they are sent too.
	Probe, Probed bool
	// ProbeEncrypted says that probes go both ways through WireGuard.
	ProbeEncrypted bool
	Reason         Reason
	// Via is the next hop on the uplink: of the direct path, or of probes.
	Via netip.Addr
}

// Peer plans another node.
func (in *Input) Peer(l *Local, n *cluster.Node) *Peer {
	p := &Peer{Node: n, Endpoint: in.endpoint(n), Ranges: make([]Range, len(n.Ranges))}
	if n.Invalid != "" {
		p.report(invalid(n))
	}
	if dup, shared := in.duplicate(n, cmp.Or(n.Underlay(false), n.Underlay(true))); shared {
		p.report(dup)
	}
	for i, r := range n.Ranges {
		fault := in.Check(n, r)
		if fault != nil && in.startTaken(n, r) {
			fault.fatal = true
		}
		p.Ranges[i] = Range{Prefix: r, Routed: in.admit(p, r, fault)}
		if fault != nil && fault.fatal {
			p.Ranges[i].Reason = RangeTaken
			if i == 0 && !in.OnlyEncrypted() {
				p.Endpoint = netip.Addr{} // its tunnel MAC may be another node's
			}
		}
	}
	onPods := in.claimsOnPods(l, p)
	if slices.Contains(onPods, p.Endpoint) {
		p.Endpoint = netip.Addr{}
	}
	for i := range p.Ranges {
		if r := &p.Ranges[i]; r.Reason != RangeTaken {
			in.choosePath(l, p, r)
		}
	}
	in.addExtraRanges(p)
	in.addInheritedRanges(p)
	// Under encryption, a node that is not ready yet must not be reached in clear.
	if n.Announced || in.OnlyEncrypted() || p.reachedAsForeign() {
		p.Addresses = slices.DeleteFunc(slices.Clone(n.Addresses()), func(a netip.Addr) bool {
			r := p.RangeOf(a.Is6())
			return r == nil || r.Reason.Path() == NoPath && !in.OnlyEncrypted() || in.owner(a) != n ||
				slices.Contains(onPods, a)
		})
	}
	return p
}

func (p *Peer) report(found problem.Problem) {
	found.Peer = p.Node.Name
	if !slices.Contains(p.Problems, found) {
		p.Problems = append(p.Problems, found)
	}
}

// RangeOf returns the peer's podCIDR of a family, or nil.
func (p *Peer) RangeOf(v6 bool) *Range {
	for i := range p.Ranges {
		if p.Ranges[i].Prefix.Addr().Is6() == v6 && !p.Ranges[i].Extra {
			return &p.Ranges[i]
		}
	}
	return nil
}

// startTaken says that another node has the better claim to the first addresses
// of a faulty range, from which the tunnel's entries follow.
func (in *Input) startTaken(n *cluster.Node, r netip.Prefix) bool {
	for other, m := range in.View.RangesOverlapping(ips.Single(r.Addr())) {
		if _, extra := m.Extra(other); extra || m == n || other.Addr() != r.Addr() {
			continue
		}
		if fault := in.Check(m, other); fault == nil || !fault.fatal && cluster.CompareAge(m, n) < 0 {
			return true
		}
	}
	return false
}

// admit routes a faulty range only if pods already run in it.
func (in *Input) admit(p *Peer, r netip.Prefix, fault *Fault) bool {
	if fault == nil {
		conflict := in.conflict(r)
		if conflict != "" {
			p.report(problem.New(RouteConflict, "%s", conflict))
		}
		return conflict == ""
	}
	serves := p.Node.Announced && in.Routed[r] // all that a cluster file can tell
	if a := p.Node.Announcement; a != nil {
		serves = slices.Contains(a.Ranges, r)
	}
	routed := serves && !fault.fatal && (!fault.cutsOff || in.Routed[r]) && in.conflict(r) == ""
	effect := "it is not routed"
	if routed {
		effect = "it stays routed for the pods that run in it"
	}
	p.report(problem.New(PeerRangeRefused, "%s", fault.describe(p.Node, r, effect)))
	return routed
}

func (in *Input) isOwn(a netip.Addr) bool {
	return a == in.Host.V4 || a == in.Host.V6 || slices.Contains(in.Self.InternalIPs, a)
}

func (in *Input) endpoint(n *cluster.Node) netip.Addr {
	v6 := in.Host.TunnelSource.Is6()
	a := cmp.Or(n.Endpoint, n.Underlay(v6))
	if in.OnlyEncrypted() && in.Host.Addr(!v6).IsValid() { // WireGuard has a socket of each family
		a = cmp.Or(a, n.Underlay(!v6))
	}
	if !a.IsValid() || in.isOwn(a) || a.Is6() != v6 && !in.OnlyEncrypted() {
		return netip.Addr{}
	}
	return a
}

// PublicKey returns the key that the peer announced, or "".
func (p *Peer) PublicKey() string {
	if p.Node.Announcement == nil {
		return ""
	}
	return p.Node.Announcement.PublicKey
}
