// Package trial is a node's part in "podwayctl check": a pod that lives only as
// long as the check, listeners, and the packets that are sent to other nodes'.
package trial

import (
	"net/netip"
	"time"
)

// SmallPing is a size that every link carries.
const SmallPing = 84

// End is a place on a node where packets start and arrive.
type End string

// The ends.
const (
	Pod End = "pod"
	// Gateway is a pod range's second address. It takes the pods' path, but
	// belongs to the node, so its packets are not forwarded.
	Gateway End = "gateway"
	Node    End = "node"
)

// Site is where a node's trial listens.
type Site struct {
	// Listeners has at most one address of each family for each end.
	Listeners map[End][]netip.AddrPort `json:"listeners"`
	// NoPod, if set, is why Gateway stands in for Pod.
	NoPod string `json:"noPod,omitempty"`
}

// Listener returns an end's address of a family, or the zero value.
func (s Site) Listener(end End, v6 bool) netip.AddrPort {
	for _, a := range s.Listeners[end] {
		if a.Addr().Is6() == v6 {
			return a
		}
	}
	return netip.AddrPort{}
}

// Probe is a small ping, a ping of Size bytes that may not be fragmented, and a TCP exchange.
type Probe struct {
	From End            `json:"from"`
	To   netip.AddrPort `json:"to"`
	Size int            `json:"size"`
	// Timeout is how long an answer may take.
	Timeout time.Duration `json:"timeout"`
}

// Result is what came of a Probe.
type Result struct {
	// Largest is the size of the largest ping that was answered, or 0.
	Largest int `json:"largestPing"`
	// TCPError is empty if the exchange was completed.
	TCPError string `json:"tcpError,omitempty"`
	// Source is the sender's address as it sees it, and Seen as the listener does.
	Source netip.Addr `json:"source,omitzero"`
	Seen   netip.Addr `json:"seen,omitzero"`
}
