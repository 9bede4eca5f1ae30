package plan

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Fault is why a pod range cannot take new pods.
type Fault struct {
	// What completes "pod range R of node N ...".
	What string
	// Avoid completes "register it with a range ...".
	Avoid string

	// fatal means that the range cannot be routed even where pods run in it.
	fatal bool
	// cutsOff means that a new route to it would cut this node off from something.
	cutsOff bool
}

func (f *Fault) describe(n *cluster.Node, r netip.Prefix, effect string) string {
	return fmt.Sprintf("pod range %s of node %s %s: %s; drain and delete the Node, then register it with a range %s",
		r, n.Name, f.What, effect, f.Avoid)
}

var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("255.255.255.255/32"),
	netip.MustParsePrefix("::/64"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"),
}

// Check returns what is wrong with a node's pod range, or nil. With a nil Host
// and Self it finds what every node would.
func (in *Input) Check(n *cluster.Node, r netip.Prefix) *Fault {
	if e, extra := n.Extra(r); extra {
		return in.checkExtra(n, e)
	}
	alone := cmp.Or(in.checkAlone(r), in.checkAddresses(n, r))
	if alone != nil && alone.fatal {
		return alone
	}
	local := in.checkLocal(r)
	for _, f := range []*Fault{in.checkOlder(n, r), alone, local} {
		if f != nil {
			f.cutsOff = local != nil
			return f
		}
	}
	return nil
}

// checkAlone finds what does not depend on other nodes.
func (in *Input) checkAlone(r netip.Prefix) *Fault {
	if longest := r.Addr().BitLen() - 2; r.Bits() > longest {
		return &Fault{What: "has no room for a pod", Avoid: fmt.Sprintf("of size /%d or larger", longest), fatal: true}
	}
	for _, p := range reserved {
		if p.Overlaps(r) {
			return &Fault{
				What: "overlaps the reserved range " + p.String(), Avoid: "outside " + p.String(), fatal: true,
			}
		}
	}
	for _, s := range in.ServiceRanges() {
		if s.Prefix.Overlaps(r) {
			return &Fault{
				What:  fmt.Sprintf("overlaps service range %s (%s)", s.Prefix, s.Origin),
				Avoid: "outside " + s.Prefix.String(),
			}
		}
	}
	return nil
}

func covers(a netip.Addr, role string) *Fault {
	return &Fault{What: fmt.Sprintf("covers %s, %s", a, role), Avoid: "that leaves out " + a.String()}
}

// checkLocal finds what only this node can know.
func (in *Input) checkLocal(r netip.Prefix) *Fault {
	if in.Host == nil {
		return nil
	}
	for _, a := range append(in.Self.Senders(), in.Host.V4, in.Host.V6) {
		if r.Contains(a) {
			return covers(a, "the address of node "+in.Self.Name)
		}
	}
	for _, g := range in.Host.Gateways {
		if r.Contains(g.Addr) {
			return covers(g.Addr, "the gateway of node "+in.Self.Name)
		}
	}
	for _, a := range in.Host.DNS {
		if r.Contains(a) {
			return covers(a, "the DNS server of node "+in.Self.Name)
		}
	}
	return nil
}

// checkOlder finds an older node that keeps an overlapping range. One that is
// itself refused takes nothing from others.
func (in *Input) checkOlder(n *cluster.Node, r netip.Prefix) (fault *Fault) {
	for other, m := range in.View.RangesOverlapping(r) {
		if _, extra := m.Extra(other); extra {
			continue // it never beats a podCIDR
		}
		if m.Name == n.Name || in.View.Node(n.Name) != nil && cluster.CompareAge(m, n) > 0 || !in.keeps(m, other) {
			continue
		}
		fault = &Fault{
			What:  fmt.Sprintf("overlaps pod range %s of the older node %s", other, m.Name),
			Avoid: "outside " + other.String(),
			// A wider range can still be routed beside the older one, which wins inside it.
			fatal: other.Addr() == r.Addr() || other.Bits() < r.Bits(),
		}
		if fault.fatal {
			break
		}
	}
	return fault
}

// keeps goes by nothing that a node can write, but for the addresses that the operator gives.
func (in *Input) keeps(n *cluster.Node, r netip.Prefix) bool {
	if in.checkAlone(r) != nil || (n.FromFile || in.Host == nil) && in.checkAddresses(n, r) != nil {
		return false
	}
	return in.checkOlder(n, r) == nil
}
