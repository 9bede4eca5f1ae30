package status

import "net/netip"

// ServicesPath lists the Services, on a daemon that proxies them.
const ServicesPath = "/v1/services"

// Service is a Service as one node serves it.
type Service struct {
	Ref
	Type string `json:"type"`
	// OtherProxy says that a label hands it to another proxy, so that it has no frontends here.
	OtherProxy bool `json:"otherProxy,omitempty"`
	// LeftOut, if set, is why the node does not serve it, so that it has no frontends here.
	LeftOut string `json:"leftOut,omitempty"`
	// AffinitySeconds is how long a client keeps its endpoint, or 0.
	AffinitySeconds int        `json:"affinitySeconds,omitempty"`
	Frontends       []Frontend `json:"frontends"`
}

// Frontend is one way into a Service.
type Frontend struct {
	// Kind is ClusterIP, NodePort, LoadBalancer or externalIP.
	Kind string `json:"kind"`
	// Address is 0.0.0.0 or :: for a NodePort.
	Address  netip.AddrPort `json:"address"`
	Protocol string         `json:"protocol"`
	// LostTo names the Service that has this frontend instead.
	LostTo string `json:"lostTo,omitempty"`
	// Refused, if set, is why the Service may not have this frontend.
	Refused string `json:"refused,omitempty"`
	Pool
	// Outside is set where the policy Local gives clients from outside the cluster other endpoints.
	Outside *Pool `json:"outside,omitempty"`
	// Allowed, if there are any, are the only sources that are served.
	Allowed []netip.Prefix `json:"allowed,omitempty"`
}

// Pool is where connections go.
type Pool struct {
	Endpoints []netip.AddrPort `json:"endpoints"`
	// Unlisted counts the further endpoints of a large Service.
	Unlisted int `json:"unlisted,omitempty"`
	// Otherwise says what happens while there are none, and why.
	Otherwise string `json:"otherwise,omitempty"`
}
