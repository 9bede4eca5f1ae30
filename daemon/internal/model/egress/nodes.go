package egress

import (
	"cmp"
	"net/netip"
	"reflect"
)

// Nodes is the share of a topology that grows with the cluster. Each list is in order, and has no entry twice.
type Nodes struct {
	// Members include this node.
	Members []*Member `json:"members"`
	// NodeAddrs are the nodes' addresses inside the cluster.
	NodeAddrs []netip.Addr `json:"nodeAddresses"`
	// Senders are the addresses that other members' tunnel packets may come from.
	Senders []netip.Addr `json:"senders"`
}

// Difference returns what only before has, and what only after has. A member that has changed is in both.
func Difference(before, after Nodes) (gone, fresh Nodes) {
	byName := func(a, b *Member) int { return cmp.Compare(a.Name, b.Name) }
	sameMember := func(a, b *Member) bool { return a == b || reflect.DeepEqual(a, b) }
	sameAddr := func(a, b netip.Addr) bool { return a == b }
	gone.Members, fresh.Members = difference(before.Members, after.Members, byName, sameMember)
	gone.NodeAddrs, fresh.NodeAddrs = difference(before.NodeAddrs, after.NodeAddrs, netip.Addr.Compare, sameAddr)
	gone.Senders, fresh.Senders = difference(before.Senders, after.Senders, netip.Addr.Compare, sameAddr)
	return gone, fresh
}

func difference[T any](before, after []T, compare func(T, T) int, same func(T, T) bool) (gone, fresh []T) {
	for len(before) > 0 && len(after) > 0 {
		switch {
		case same(before[0], after[0]):
			before, after = before[1:], after[1:]
		case compare(before[0], after[0]) <= 0:
			gone, before = append(gone, before[0]), before[1:]
		default:
			fresh, after = append(fresh, after[0]), after[1:]
		}
	}
	return append(gone, before...), append(fresh, after...)
}
