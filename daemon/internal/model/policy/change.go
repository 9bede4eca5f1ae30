package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
)

// mostPatches is where building the sets anew becomes the quicker way.
const mostPatches = 256

// base makes the sets of a view, from those of an earlier one where it can.
// An ID stands for one meaning, so a set with the same ID can be patched.
type base struct {
	view    *View
	earlier Elements
	// changed are the addresses that may have entered or left a set.
	changed   []netip.Addr
	sameNodes bool
}

func newBase(v *View, earlier Elements) base {
	old := earlier.view
	if old == nil {
		return base{view: v}
	}
	changed := v.changedSince(old)
	if len(changed) > mostPatches {
		return base{view: v}
	}
	return base{v, earlier, changed, v.shared == old.shared || maps.EqualFunc(v.aliases, old.aliases, slices.Equal)}
}

// changedSince returns the addresses whose owner, or whose owner's namespace,
// may have changed. One may come twice.
func (v *View) changedSince(old *View) (changed []netip.Addr) {
	relabelled := map[string]bool{}
	for _, namespaces := range []map[string]Labels{v.cluster.Namespaces, old.cluster.Namespaces} {
		for name := range namespaces {
			was, existed := old.cluster.Namespaces[name]
			if now, exists := v.cluster.Namespaces[name]; exists != existed || !maps.Equal(was, now) {
				relabelled[name] = true
			}
		}
	}
	for _, attached := range []map[netip.Addr]*Pod{v.attached, old.attached} {
		for addr := range attached {
			if pod := v.Owner(addr); pod != old.Owner(addr) || pod != nil && relabelled[pod.Namespace] {
				changed = append(changed, addr)
			}
		}
	}
	if v.shared == old.shared {
		return changed
	}
	kept := 0
	for addr, pod := range v.listed {
		was, existed := old.listed[addr]
		if existed {
			kept++
		}
		if was != pod || relabelled[pod.Namespace] {
			changed = append(changed, addr)
		}
	}
	if kept < len(old.listed) {
		for addr := range old.listed {
			if v.listed[addr] == nil {
				changed = append(changed, addr)
			}
		}
	}
	return changed
}

func (b base) peers(id ID, peer Peer) []netip.Addr {
	set, ok := b.earlier.Peers[id]
	if !ok {
		return b.view.members(peer)
	}
	for _, addr := range b.changed {
		var want []netip.Addr
		if pod := b.view.Owner(addr); pod != nil && b.view.selects(peer, pod) {
			want = []netip.Addr{addr}
		}
		set = patch(set, addr, want, netip.Addr.Compare)
	}
	return set
}

func (b base) names(id ID, name Name) []netip.AddrPort {
	set, ok := b.earlier.Names[id]
	if !ok || name.Direction == Ingress {
		return b.view.resolve(name)
	}
	for _, addr := range b.changed {
		want := appendTargets(nil, name.PortName, addr, b.view.Owner(addr))
		slices.SortFunc(want, netip.AddrPort.Compare)
		set = patch(set, addr, slices.Compact(want), func(t netip.AddrPort, a netip.Addr) int {
			return t.Addr().Compare(a)
		})
	}
	return set
}

func (b base) tunnels(id ID, block []netipx.IPRange) []netip.Addr {
	if set, ok := b.earlier.BlockTunnels[id]; ok && b.sameNodes {
		return set
	}
	return b.view.tunnelsIn(block)
}

// patch replaces an address's members of a sorted set. It copies rather than change the set.
func patch[T comparable](set []T, addr netip.Addr, want []T, compare func(T, netip.Addr) int) []T {
	from, _ := slices.BinarySearchFunc(set, addr, compare)
	to := from
	for to < len(set) && compare(set[to], addr) == 0 {
		to++
	}
	if slices.Equal(set[from:to], want) {
		return set
	}
	return slices.Concat(set[:from], want, set[to:])
}

// Without returns the elements that other lacks. A pod whose chains differ stays whole.
// It leaves out the Openings, whose changes are written as they come.
func (e Elements) Without(other Elements) Elements {
	var isolated, subjects [2][]Isolated
	for _, d := range Directions {
		// Both lists put a pod in some of the same sets, so it stays in both or in neither.
		differs := map[string]bool{}
		noteDifferences(differs, e.Isolated[d], other.Isolated[d])
		noteDifferences(differs, e.Subjects[d], other.Subjects[d])
		same := func(pod Isolated) bool { return !differs[pod.Link] }
		isolated[d] = slices.DeleteFunc(slices.Clone(e.Isolated[d]), same)
		subjects[d] = slices.DeleteFunc(slices.Clone(e.Subjects[d]), same)
	}
	return Elements{
		Isolated:     isolated,
		Subjects:     subjects,
		Links:        subtract(e.Links, other.Links, strings.Compare),
		Nodes:        e.Nodes.without(other.Nodes),
		Peers:        subtractEach(e.Peers, other.Peers, netip.Addr.Compare),
		Names:        subtractEach(e.Names, other.Names, netip.AddrPort.Compare),
		Tunnels:      subtract(e.Tunnels, other.Tunnels, netip.Addr.Compare),
		BlockTunnels: subtractEach(e.BlockTunnels, other.BlockTunnels, netip.Addr.Compare),
	}
}

// noteDifferences marks the links that only one list has, or has with other chains.
func noteDifferences(differs map[string]bool, pods, others []Isolated) {
	unmatched := make(map[string][]*Chain, len(others))
	for _, other := range others {
		unmatched[other.Link] = other.Chains
	}
	for _, pod := range pods {
		if chains, ok := unmatched[pod.Link]; !ok || !slices.Equal(chains, pod.Chains) {
			differs[pod.Link] = true
		}
		delete(unmatched, pod.Link)
	}
	for link := range unmatched {
		differs[link] = true
	}
}

func subtractEach[T comparable](sets, others map[ID][]T, compare func(T, T) int) map[ID][]T {
	rests := map[ID][]T{}
	for id, set := range sets {
		if rest := subtract(set, others[id], compare); len(rest) > 0 {
			rests[id] = rest
		}
	}
	return rests
}

// subtract takes two sorted sets.
func subtract[T comparable](set, other []T, compare func(T, T) int) (rest []T) {
	if slices.Equal(set, other) {
		return nil
	}
	for _, member := range set {
		for len(other) > 0 && other[0] != member && compare(other[0], member) < 0 {
			other = other[1:]
		}
		if len(other) > 0 && other[0] == member {
			other = other[1:]
		} else {
			rest = append(rest, member)
		}
	}
	return rest
}

// Vacated returns the addresses that a pod had in an older view and has no more. One may come twice.
func (v *View) Vacated(older *View) (addrs []netip.Addr) {
	for _, addr := range v.changedSince(older) {
		if was, now := older.Owner(addr), v.Owner(addr); was != nil &&
			(now == nil || now.UID != was.UID || now.Ref != was.Ref) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
