package feature

import (
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Isolated is what "podwayctl drops" needs to know while "podwayctl isolate" has cut off a pod of the node.
type Isolated struct {
	// Pods names all pods of the node, by address.
	Pods map[netip.Addr]status.Ref
	// Since has the pods that are cut off.
	Since map[status.Ref]time.Time
	// Refused returns what was dropped before netfilter could log it.
	Refused func() []RefusedFlow
}

// RefusedFlow counts the packets that an isolated pod has tried to send to one address and port.
type RefusedFlow struct {
	policy.Flow
	Pod         status.Ref
	Packets     uint64
	First, Last time.Time
}

// IsolatedPrefix is the log's prefix for a packet to or from such a pod.
func IsolatedPrefix(d policy.Direction) string { return d.String() + " isolated" }
