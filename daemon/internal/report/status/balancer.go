package status

import (
	"net/netip"
	"time"
)

// BalancerAddress is a LoadBalancer address, as one node sees it.
type BalancerAddress struct {
	Address  netip.Addr `json:"address"`
	Services []Ref      `json:"services"`
	// Link is empty if no subnet of this node holds the address, and Holder if no node is heard to answer for it.
	Link   string `json:"link,omitempty"`
	Holder string `json:"holder,omitempty"`
	// HolderHealth is "cordoned", "stale" or "broken" if this node holds the address and is not healthy.
	HolderHealth string `json:"holderHealth,omitempty"`
}

// BGPSession is the session with one router.
type BGPSession struct {
	Peer netip.Addr `json:"peer"`
	ASN  uint32     `json:"asn"`
	Up   bool       `json:"up"`
	// Since is when it came up, and Cause why it is not.
	Since time.Time `json:"since,omitzero"`
	Cause string    `json:"cause,omitempty"`
	// Announced are the routes that the router has been sent.
	Announced []netip.Prefix `json:"announced"`
	// Drops counts how often it has ended after being up.
	Drops uint64 `json:"drops"`
}
