package cluster

// ExcludeLabel keeps a node out of load balancers.
const ExcludeLabel = "node.kubernetes.io/exclude-from-external-load-balancers"

// Exclusion is why a node should get no traffic for LoadBalancer addresses.
type Exclusion uint8

// The reasons.
const (
	NotExcluded Exclusion = iota
	ExcludedByLabel
	// Leaving is a Node that is being deleted, is about to be by the autoscaler, or is shutting down.
	Leaving
)

// BGPOverrides are a Node's annotations that take the place of its BGP flags, as they were written.
type BGPOverrides struct{ ASN, Peers string }
