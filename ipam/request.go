package ipam

import "net/netip"

// Request asks for one address of each pool.
type Request struct {
	Owner Owner
	Pools []Pool
	// Want lists addresses to take in place of the next free ones.
	Want []netip.Addr
	// Avoid lists addresses that are in use without a lease in this network.
	Avoid []netip.Addr
	// Compact goes on from the end of a range with the pool's first range that has
	// room, and not with the next. So ranges that are not needed run empty.
	Compact bool
}
