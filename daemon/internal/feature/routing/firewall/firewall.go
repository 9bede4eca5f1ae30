// Package firewall keeps the daemon's nftables table: masquerade, the filters of
// the tunnel and of encryption, and the reverse path filter. A peer is set
// elements there, never rules.
package firewall

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/google/nftables"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// Masquerade is what happens to pod traffic that leaves the cluster.
type Masquerade struct {
	Enabled     bool
	RandomPorts bool
	// Except are destinations that see pod addresses.
	Except []netip.Prefix
}

// Node is what the rules depend on.
type Node struct {
	// Ranges are this node's pod ranges.
	Ranges       []netip.Prefix
	ClusterCIDRs []netip.Prefix
	Masquerade   Masquerade
	Underlay     string
	ReversePath  machine.ReversePath
	// TunnelSource is zero when there is no VXLAN tunnel.
	TunnelSource netip.Addr
	TunnelPort   uint16
	Encrypt      bool
	// Detours says that some peer may be reached through the tunnel, or otherwise than as a neighbour on the uplink.
	Detours bool
	// TakeOver is nil unless the node was taken over from another network.
	TakeOver *TakeOver
	// Sources take the place of masquerade on their links.
	Sources []machine.Source
}

// Firewall writes the table.
type Firewall struct{ *nft.Writer }

// New returns the firewall of the calling thread's network namespace.
func New() Firewall { return Firewall{nft.NewWriter(owned.NodeTable)} }

// Apply reads the table, and makes it right for a node and its peers.
func (f Firewall) Apply(node Node, peers iter.Seq[*plan.Peer]) (changed bool, err error) {
	r := renderer{Node: node, sets: map[string]*nft.Set{}, lengths: map[nft.Family][]int{}}
	for _, family := range nft.Families {
		r.set(nodesSet(family), family)
		r.set(sendersSet(family), family)
	}
	r.addExceptions()
	for _, own := range node.Ranges {
		r.addRange(own)
	}
	for p := range peers {
		for _, peer := range p.Ranges {
			if peer.Routed {
				r.addRange(peer.Prefix)
			}
		}
		for _, m := range addressMembers(p) {
			r.sets[m.Set].Elements = append(r.sets[m.Set].Elements, m.Element)
		}
	}
	for _, lengths := range r.lengths {
		slices.Sort(lengths)
	}
	table := nft.Table{Chains: r.chains()}
	for _, name := range slices.Sorted(maps.Keys(r.sets)) {
		table.Sets = append(table.Sets, *r.sets[name])
	}
	defer f.ForgetElements()
	return f.Writer.Apply(table)
}

// Update replaces some peers by others. It fails with nft.ErrUnknown if that
// takes an Apply, as a range of a new size does.
func (f Firewall) Update(old, next []*plan.Peer) error {
	was, is := members(old), members(next)
	var gone, fresh []nft.Member
	for m := range was {
		if !is[m] {
			gone = append(gone, m)
		}
	}
	for m := range is {
		if !was[m] {
			fresh = append(fresh, m)
		}
	}
	return f.Writer.Update(gone, fresh)
}

// nodesSet holds the peers' addresses that pods reach without NAT.
func nodesSet(f nft.Family) string { return "nodes" + f.String() }

// sendersSet holds the addresses of all other Nodes.
func sendersSet(f nft.Family) string { return "senders" + f.String() }

// exceptSet holds the destinations that see pod addresses. It exists only if the family has any.
func exceptSet(f nft.Family) string { return "no-masquerade" + f.String() }

// podsSet holds the first addresses of the pod ranges of one size. Unlike an
// interval set it is a hash, and lets ranges overlap.
func podsSet(f nft.Family, bits int) string { return "pods" + f.String() + "-" + strconv.Itoa(bits) }

func rangeMember(r netip.Prefix) nft.Member {
	return nft.Member{Set: podsSet(nft.FamilyOf(r.Addr()), r.Bits()), Element: nft.Element{Key: nft.Addr(r.Addr())}}
}

func addressMembers(p *plan.Peer) (members []nft.Member) {
	for _, a := range p.Addresses {
		members = append(members, nft.Member{Set: nodesSet(nft.FamilyOf(a)), Element: nft.Element{Key: nft.Addr(a)}})
	}
	for _, a := range p.Node.Senders() {
		members = append(members, nft.Member{Set: sendersSet(nft.FamilyOf(a)), Element: nft.Element{Key: nft.Addr(a)}})
	}
	return members
}

func members(peers []*plan.Peer) map[nft.Member]bool {
	all := map[nft.Member]bool{}
	for _, p := range peers {
		for _, m := range addressMembers(p) {
			all[m] = true
		}
		for _, r := range p.Ranges {
			if r.Routed {
				all[rangeMember(r.Prefix)] = true
			}
		}
	}
	return all
}

type renderer struct {
	Node
	sets    map[string]*nft.Set
	lengths map[nft.Family][]int
}

func (r *renderer) set(name string, f nft.Family) *nft.Set {
	r.sets[name] = &nft.Set{Name: name, Key: []nftables.SetDatatype{f.AddrType()}}
	return r.sets[name]
}

func (r *renderer) addRange(p netip.Prefix) {
	m, family := rangeMember(p), nft.FamilyOf(p.Addr())
	set := r.sets[m.Set]
	if set == nil {
		set, r.lengths[family] = r.set(m.Set, family), append(r.lengths[family], p.Bits())
	}
	set.Elements = append(set.Elements, m.Element)
}

// addExceptions merges the ranges, since those of a set must not overlap.
func (r *renderer) addExceptions() {
	if !r.Masquerade.Enabled {
		return
	}
	var all netipx.IPSetBuilder
	for _, p := range r.Masquerade.Except {
		all.AddPrefix(p)
	}
	merged, _ := all.IPSet() // the prefixes are valid
	for _, span := range merged.Ranges() {
		f := nft.FamilyOf(span.From())
		set := r.sets[exceptSet(f)]
		if set == nil {
			set = r.set(exceptSet(f), f)
			set.Interval = true
		}
		set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(span.From()), KeyEnd: nft.Addr(span.To())})
	}
}

// ifPod returns rules that apply the rest to an address in any pod range.
func (r *renderer) ifPod(f nft.Family, address nft.Field, rest ...nft.Rule) (rules []nft.Rule) {
	for _, bits := range r.lengths[f] {
		rules = append(rules, nft.Join(f.Match(), address.Masked(bits).In(podsSet(f, bits)), nft.Join(rest...)))
	}
	return rules
}
