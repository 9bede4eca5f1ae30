package plan

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/ips"
)

// A node writes its own addresses into its Node, so each is only a claim. No
// claim alone may cost another node its range or its address.

// mostClaims bounds the addresses that are looked at for one range.
const mostClaims = 16

// Claims returns the addresses that other Nodes report inside a node's range.
func (in *Input) Claims(n *cluster.Node, r netip.Prefix) (addrs []netip.Addr) {
	for a, holder := range in.View.AddressesIn(r) {
		if holder.Name != n.Name && len(addrs) < mostClaims {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// checkAddresses finds a Node's address in a range, where there is more to it than another node's word.
func (in *Input) checkAddresses(n *cluster.Node, r netip.Prefix) *Fault {
	for a, holder := range in.View.AddressesIn(r) {
		if holder.Name == n.Name || in.believes(n, r, a, holder) {
			return in.coversNode(a)
		}
	}
	return nil
}

func (in *Input) coversNode(a netip.Addr) *Fault {
	return covers(a, "the address of node "+in.View.LikeliestHolder(a).Name)
}

func (in *Input) believes(n *cluster.Node, r netip.Prefix, a netip.Addr, holder *cluster.Node) bool {
	switch {
	case holder.FromFile || in.Host == nil:
		return true // the operator wrote it, or asks
	case n.Name == in.Self.Name:
		return in.Answering[a] || in.Host.InSubnet(a)
	default:
		// The range's own node has judged the claim, and announces only what it serves.
		return !announces(n, r) || in.Host.InSubnet(a)
	}
}

func announces(n *cluster.Node, r netip.Prefix) bool {
	e, _ := n.Extra(r)
	return e.Served || n.Announcement != nil && slices.Contains(n.Announcement.Ranges, r)
}

// claimsOnPods returns the addresses with which a peer would draw the traffic of another node's pod to itself.
func (in *Input) claimsOnPods(l *Local, p *Peer) (addrs []netip.Addr) {
	for _, a := range p.Node.AllAddresses() {
		for r, n := range in.View.RangesOverlapping(ips.Single(a)) {
			served := announces(n, r) && in.Check(n, r) == nil
			if n.Name == in.Self.Name {
				served = slices.Contains(l.Covered, r)
			}
			if !served {
				continue
			}
			addrs = append(addrs, a)
			p.report(problem.New(InvalidNode, "node %s reports the address %s, which is in pod range %s of node %s, "+
				"and is ignored; if the machine really has it, drain and delete Node %s, then register it with "+
				"another range", p.Node.Name, a, r, n.Name, n.Name))
		}
	}
	return addrs
}

// owner settles an address that several Nodes report. The usual cause is an old
// Node object that outlived its machine. It returns nil if nothing speaks for one of them.
func (in *Input) owner(a netip.Addr) *cluster.Node {
	if in.isOwn(a) {
		return in.Self
	}
	var holders []*cluster.Node // oldest first
	for n := range in.View.Holders(a) {
		if slices.Contains(n.Addresses(), a) {
			holders = append(holders, n)
		}
	}
	if len(holders) == 1 {
		return holders[0]
	}
	// Whoever has its packets sent to the address stakes its own pods on the claim.
	holders = prefer(holders, func(n *cluster.Node) bool { return in.endpoint(n) == a })
	oneMachine := !slices.ContainsFunc(holders, func(n *cluster.Node) bool {
		return in.endpoint(n) != in.endpoint(holders[0])
	})
	if oneMachine {
		holders = prefer(holders, func(n *cluster.Node) bool { return !in.Silent[n.Name] })
	}
	holders = prefer(holders, func(n *cluster.Node) bool { return in.Owners[a] == n.Name })
	if len(holders) == 0 || len(holders) > 1 && !oneMachine {
		return nil
	}
	return holders[len(holders)-1]
}

// prefer keeps the nodes that pass a test, or all if none does.
func prefer(nodes []*cluster.Node, test func(*cluster.Node) bool) []*cluster.Node {
	passing := slices.DeleteFunc(slices.Clone(nodes), func(n *cluster.Node) bool { return !test(n) })
	if len(passing) == 0 {
		return nodes
	}
	return passing
}

// Contested reports whether several Nodes report an address as one that they send from.
func (in *Input) Contested(a netip.Addr) bool {
	holders := 0
	for range in.View.Holders(a) {
		holders++
	}
	return holders > 1
}
