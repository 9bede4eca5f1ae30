package status

import (
	"net/netip"
	"time"
)

// DropsPath takes the parameter "after", a Drop's Time in Unix nanoseconds.
const DropsPath = "/v1/drops"

// KnowsPath takes a POST of a Ref, and answers whether the daemon knows of a pod that it selects.
const KnowsPath = "/v1/knows"

// Selects takes r as a filter, in which an empty part stands for all.
func (r Ref) Selects(pod Ref) bool {
	return (r.Namespace == "" || r.Namespace == pod.Namespace) && (r.Name == "" || r.Name == pod.Name)
}

// Drop is the packets that policy refused between two ends, to one port.
type Drop struct {
	// Time is that of the last packet. No two of a node's drops have the same.
	Time  time.Time `json:"time"`
	First time.Time `json:"first"`
	Node  string    `json:"node"`
	// Direction is "egress" if the policies of From refused, and "ingress" if those of To did.
	Direction string  `json:"direction"`
	From      DropEnd `json:"from"`
	To        DropEnd `json:"to"`
	Protocol  string  `json:"protocol"`
	Port      uint16  `json:"port,omitempty"`
	// Count leaves out what a flood sends beyond the log's rate.
	Count uint64 `json:"count"`
	// DryRun says that the packets passed.
	DryRun bool `json:"dryRun"`
	// Isolated says that "podwayctl isolate" has cut the pod off, so that no policy was asked.
	Isolated bool `json:"isolated,omitempty"`
	// DeniedBy names a ClusterNetworkPolicy's rule. Otherwise IsolatedBy are the
	// NetworkPolicies that select the pod. With neither, the API did not show the pod.
	DeniedBy   string `json:"deniedBy,omitempty"`
	IsolatedBy []Ref  `json:"isolatedBy,omitempty"`
}

// DropEnd is a pod or another address.
type DropEnd struct {
	Address netip.Addr        `json:"address"`
	Pod     Ref               `json:"pod,omitzero"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Unknown says that the address lies in a pod range, and that the API showed no pod with it.
	Unknown bool `json:"unknown,omitempty"`
}

func (e DropEnd) String() string {
	if e.Pod.Name != "" {
		return e.Pod.String()
	}
	return e.Address.String()
}
