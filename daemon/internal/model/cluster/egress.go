package cluster

import "net/netip"

// EgressOffer says which egress addresses a node can hold.
type EgressOffer struct {
	// Subnets are those on which it can answer ARP and NDP for one.
	Subnets []netip.Prefix `json:"subnets,omitempty"`
	// Addresses are those in the egress ranges that it has on a link.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// BGP says that it can announce one to routers.
	BGP bool `json:"bgp,omitempty"`
}
