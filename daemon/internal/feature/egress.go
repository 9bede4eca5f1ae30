package feature

import "net/netip"

// EgressWay is what the fast path needs to know of egress addresses. The node's rules are in place for it.
type EgressWay struct {
	// Tunnel is the index of owned.EgressTunnel, or 0 if there is none.
	Tunnel int
	// Held are the addresses that this node holds.
	Held []netip.Addr
}
