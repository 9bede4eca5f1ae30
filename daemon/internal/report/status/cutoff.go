package status

import (
	"net/netip"
	"time"
)

// IsolationPath takes a POST, on which the daemon reads the list of isolated pods again.
const IsolationPath = "/v1/isolation"

// CutOff is a pod that "podwayctl isolate" has cut off.
type CutOff struct {
	Pod       Ref          `json:"pod"`
	UID       string       `json:"uid,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Since     time.Time    `json:"since"`
	// Weaknesses name the events that would lift the isolation, and why.
	Weaknesses []string `json:"weaknesses,omitempty"`
}

// DisconnectPath takes a POST of a Disconnect, and answers with a list of Connections.
const DisconnectPath = "/v1/disconnect"

// Disconnect asks a node to end the open connections that its policies would refuse as new ones.
type Disconnect struct {
	// Namespace and Pod, if set, must match one end of a connection.
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	// DryRun only lists the connections.
	DryRun bool `json:"dryRun,omitempty"`
}

// Connections are the open connections between two ends, to one port, that a node's policies would refuse.
type Connections struct {
	Node string `json:"node"`
	// Direction is "egress" if the policies of From refuse, and "ingress" if those of To do.
	Direction string  `json:"direction"`
	From      DropEnd `json:"from"`
	To        DropEnd `json:"to"`
	Protocol  string  `json:"protocol"`
	Port      uint16  `json:"port,omitempty"`
	// Dialled is the address that the client used, if the node translated it to that of To.
	Dialled netip.AddrPort `json:"dialled,omitzero"`
	Count   int            `json:"count"`
	// Reason names the rule that denies, or the policies of which no rule allows.
	Reason string `json:"reason"`
}
