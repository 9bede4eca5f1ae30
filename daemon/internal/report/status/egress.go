package status

import "net/netip"

// Egress is the egress addresses, as one node sees them.
type Egress struct {
	Addresses []EgressAddress `json:"addresses"`
	// Refused are the namespaces whose annotation is wrong. Their pods reach nothing outside the cluster.
	Refused []RefusedEgress `json:"refused,omitempty"`
}

// EgressAddress is an address that at least one namespace uses.
type EgressAddress struct {
	Address    netip.Addr `json:"address"`
	Namespaces []string   `json:"namespaces"`
	// Via is "link" for an address that the holder has on a link, else "lan" or "bgp".
	Via string `json:"via"`
	// Holder is empty if no node is known to hold the address, and Reason then says why.
	Holder string `json:"holder,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// RefusedEgress is an annotation that cannot be used.
type RefusedEgress struct {
	Namespace  string `json:"namespace"`
	Annotation string `json:"annotation"`
	Reason     string `json:"reason"`
}
