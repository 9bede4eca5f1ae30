package election

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"strconv"
)

// list is one node's holdings, with a digest that is kept up to date.
type list struct {
	ranks  Holdings
	digest uint64
}

func newList(ranks Holdings) *list {
	l := &list{ranks: Holdings{}}
	for a, rank := range ranks {
		l.set(a, rank)
	}
	return l
}

func (l *list) has(a netip.Addr) bool {
	_, found := l.ranks[a]
	return found
}

func (l *list) set(a netip.Addr, rank int64) (changed bool) {
	if old, found := l.ranks[a]; found && old == rank {
		return false
	}
	l.remove(a)
	l.ranks[a] = rank
	l.digest ^= hash(strconv.FormatInt(rank, 10), a)
	return true
}

func (l *list) remove(a netip.Addr) (changed bool) {
	rank, found := l.ranks[a]
	if found {
		delete(l.ranks, a)
		l.digest ^= hash(strconv.FormatInt(rank, 10), a)
	}
	return found
}

func (l *list) matches(b Beat) bool { return len(l.ranks) == b.Count && l.digest == b.Digest }

// hash of a node's name and an address orders the nodes for that address, the highest first. All nodes must agree.
func hash(text string, a netip.Addr) uint64 {
	sum := sha256.Sum256(append(a.AsSlice(), text...))
	return binary.BigEndian.Uint64(sum[:])
}
